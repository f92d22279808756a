import { afterAll, expect, test } from 'vitest'
import { Converter } from '#metegate/doors/egress/fetch/converter'
import { toMarkdown } from '#metegate/doors/egress/fetch/markdown'
import { outsideData } from './outside-data.ts'

const url = 'https://site.test/guide/page'
const markdown = (html: string, wholePage = false) => toMarkdown({ html, url, wholePage }).markdown
const prose = `<p>${'A sentence of the article, long enough to count as prose. '.repeat(8)}</p>`
const ARTICLE = `<!doctype html><html><head><title>Meters | Site</title><style>p { color: red }</style></head><body>
  <nav><a href="/">Home menu</a></nav><div><h1>Meters</h1>${prose.repeat(3)}<p>See <a href="../faq">the FAQ</a>.</p></div>
  <footer>Footer words</footer><script>track()</script></body></html>`

test.each([
  ['<h1>ok</h1>', '# ok'],
  ['bare &amp; <b>bold</b>', 'bare & **bold**'],
  ['<title>Name</title><p>Text', '# Name\n\nText'],
  ['<a href="next?a=1&amp;b=2">n</a>', '[n](https://site.test/guide/next?a=1&b=2)'],
  ['<A HREF="//other.test/">o</A>', '[o](https://other.test/)'],
  ['<base href="/v2/"><a href="a">a</a>', '[a](https://site.test/v2/a)'],
  ['<a href="#part">p</a>', '[p](https://site.test/guide/page#part)'],
  ['<a href="javascript:go()">go</a><img src="data:image/png;base64,AAAA">', 'go'],
  ['<img alt="Chart" src="data:," data-src="c.png">', '![Chart](https://site.test/guide/c.png)'],
  ['Seen<div hidden>unseen</div><p style="display:none">unseen</p>', 'Seen'],
  ['<pre><code class="language-js">a_b<br>  ```</code></pre>', '````js\na_b\n  ```\n````'],
  [
    '<table><tr><th>a<th>b<th>c<tr><td colspan=2>1|2<td><i>3</i></table>',
    '| a | b | c |\n| --- | --- | --- |\n| 1\\|2 |  | _3_ |',
  ],
])('%s', (html, expected) => {
  expect(markdown(html)).toBe(expected)
})

test('an article comes without its surroundings, unless they are asked for', () => {
  expect(markdown(ARTICLE)).toMatch(/^# Meters\n\nA sentence.*\[the FAQ\]\(https:\/\/site\.test\/faq\)\.$/s)
  expect(markdown(ARTICLE, true)).toMatch(/Home menu.*A sentence.*Footer words$/s)
})

test('an index keeps its links, though a blurb stands beside them', () => {
  const items = Array.from({ length: 200 }, (_, n) => `<li><a href="/item/${n}">Item number ${n}</a>`).join('')
  const text = markdown(`<div>${prose.repeat(2)}</div><ul class="menu">${items}</ul>`)
  expect(text).toContain('[Item number 199](https://site.test/item/199)')
})

test('real pages keep their text, and have no relative link', (context) => {
  const ordinary = JSON.parse(outsideData(context, 'pages/index.json').toString()).filter(
    (saved) => saved.label === 'ordinary' && saved.status !== 404,
  )
  for (const { file } of ordinary) {
    const text = markdown(outsideData(context, `pages/${file}`).toString())
    expect(text.length, file).toBeGreaterThan(300)
    expect(text, file).not.toMatch(/[^\\]\]\((?!<?(?:https?|mailto|tel):)/)
  }
})

const converter = new Converter()
afterAll(() => converter.close())

test('many pages convert in workers, each to its own Markdown', async () => {
  const numbers = Array.from({ length: 20 }, (_, n) => n % 10)
  const results = await Promise.all(
    numbers.map((n) => converter.convert({ html: `<h1>n${n}</h1>`, url, wholePage: false })),
  )
  expect(results.map((result) => result.markdown)).toEqual(numbers.map((n) => `# n${n}`))
})

test('a conversion that throws in its worker fails alone', async () => {
  const convert = (html) => converter.convert({ html, url, wholePage: true })
  const results = await Promise.all([convert(Buffer.from('not a string')), convert('<h1>next</h1>')])
  expect(results).toMatchObject(['failed', { markdown: '# next' }])
})

test('a conversion that outlasts its time is given up', async () => {
  const impatient = new Converter(1)
  expect(await impatient.convert({ html: ARTICLE, url, wholePage: false })).toBe('failed')
  await impatient.close()
})
