import fc from 'fast-check'
import { expect, test } from 'vitest'
import { RobotsCache } from '#metegate/doors/egress/robots/robots-cache'
import { MAX_ROBOTS_BYTES, parseRobots } from '#metegate/doors/egress/robots/rules'
import { partial } from '../../support/narrow.js'
import { outsideData } from './outside-data.ts'

const parse = (text: string) => parseRobots(Buffer.from(text), ['metegate'])
const forAnyone = (lines: string) => parse(`User-agent: *\n${lines}\n`)

test('agrees with the standard cases of robotstxt-spec-test, and with the RFC where they differ', (context) => {
  const cases = JSON.parse(outsideData(context, 'robots-cases.json').toString()).filter((one) => one.standard)
  const differing = cases.filter((one) => {
    const url = new URL(one.url)
    const rules = parseRobots(Buffer.from(one.robots_b64, 'base64'), [one.agent])
    return rules.allows(url.pathname + url.search) !== one.allowed
  })
  expect(cases.length).toBeGreaterThan(100)
  expect(differing.map((one) => one.source)).toEqual(
    ['1.1', '2.1', '3.0'].map((number) => `correctness/non-ascii-paths.textproto#${number}`),
  )
})

test.each([
  ['Disallow: /\nAllow: /public', '/public', true],
  ['Disallow: /?', '/', true],
  ['Disallow: /?', '/?q=1', false],
  ['Disallow: /private', '/%70rivate', false],
  ['Disallow: /%70rivate', '/private', false],
  ['Disallow: /a%2fb', '/a%2Fb', false],
  ['Disallow: /a%2Fb', '/a/b', true],
  ['Disallow: /private', '/%2570rivate', true],
  ['Disallow: /voilà', '/voil%c3%a0', false],
  ['Disallow: /voilà', '/voil%C3%A9', true],
  ['Disallow: /my files', '/my%20files/1', false],
  ['Disallow: /a%2Ab', '/a*b', false],
  ['Disallow: /a%2Ab', '/axb', true],
  ['Disallow: /price%24', '/price$/1', false],
  ['Disallow: /go?to=https://a.test', '/go?to=https%3A%2F%2Fa.test', false],
  ['Disallow: *.pdf$', '/a.pdf.pdf', false],
  ['  disallow\t:\t/x  # why', '/x', false],
  ['Disallow: /', '/robots.txt', true],
])('%j for %s allows: %s', (lines, path, allowed) => {
  expect(forAnyone(lines).allows(path)).toBe(allowed)
})

test('a group that names us replaces the one for anyone, even when it is empty', () => {
  expect(parse('User-agent: *\nDisallow: /\nUser-agent: MeteGate/1.0\nDisallow:').allows('/a')).toBe(true)
  expect(parse('User-agent: *\nDisallow: /\nUser-agent: metegate-other\nAllow: /').allows('/a')).toBe(false)
})

test.each([
  ['User-agent: *\nCrawl-delay: 0.5', 500],
  ['User-agent: *\nDisallow: /x\nCrawl-delay: 2', 2000],
  ['User-agent: *\nCrawl-delay: 1\n\nUser-agent: other\nCrawl-delay: 60', 1000],
  ['User-agent: *\nCrawl-delay: 9\n\nUser-agent: metegate\nCrawl-delay: 3', 3000],
  ['User-agent: *\nCrawl-delay: soon', undefined],
  ['User-agent: *\nCrawl-delay: -4', undefined],
  ['User-agent: *\nCrawl-delay: 1e999', undefined],
])('%j asks for a delay of %s ms', (text, ms) => {
  expect(parse(text).crawlDelayMs).toBe(ms)
})

test('reads 500 KiB and drops the rule that the limit cuts', () => {
  const lines = Array.from({ length: 20_000 }, (_, n) => `Disallow: /area/${n}/`)
  const start = `User-agent: *\n${lines.join('\n')}\n#`.padEnd(MAX_ROBOTS_BYTES - '\nDisallow: /'.length, '#')
  const rules = parse(`${start}\nDisallow: /cut\n`)
  expect(rules.allows('/area/19999/x')).toBe(false)
  for (let n = 0; n < 20_000; n++) if (!rules.allows(`/open/${n}`)) expect.unreachable()
})

test('wildcards and long blank runs never backtrack, and an absurd search fails closed', () => {
  const path = `/${'a'.repeat(8000)}`
  expect(forAnyone(`Disallow: /${'*a'.repeat(2000)}*b$`).allows(path)).toBe(true)
  expect(forAnyone(`Disallow:${' '.repeat(400_000)}#`).allows(path)).toBe(true)
  const many = forAnyone(Array.from({ length: 20_000 }, (_, n) => `Disallow: /*aaaa*${n % 1000}`).join('\n'))
  expect(many.allows('/aaa')).toBe(true)
  expect(many.allows(path)).toBe(false)
})

test('a long path meets only the wildcard rules whose text it could hold', () => {
  const rules = forAnyone(Array.from({ length: 15_000 }, (_, n) => `Disallow: /*/closed-${n}/`).join('\n'))
  const long = `/${'a'.repeat(8000)}`
  expect(rules.allows(`${long}/open-14999/`)).toBe(true)
  expect(rules.allows(`${long}/closed-14999/`)).toBe(false)
})

test.each([0, 40])('decides as a plain reading of the RFC does, on random rules after %i that never match', (idle) => {
  const crowd = ['/', '/a', '/b'].map((prefix) => `Disallow: ${prefix}*z\n`.repeat(idle)).join('')
  const text = (alphabet: string) => fc.string({ unit: fc.constantFrom(...alphabet, 'abab'), maxLength: 6 })
  const rule = fc.record({ allow: fc.boolean(), body: text('ab/*'), end: fc.constantFrom('', '$') })
  const property = fc.property(fc.array(rule, { maxLength: 6 }), text('ab/'), (rules, path) => {
    const matching = rules
      .filter(({ body, end }) => new RegExp(`^/${body.replaceAll('*', '.*')}${end}`).test(`/${path}`))
      .sort((a, b) => (b.body + b.end).length - (a.body + a.end).length || Number(b.allow) - Number(a.allow))
    const file = rules.map(({ allow, body, end }) => `${allow ? 'Allow' : 'Disallow'}: /${body}${end}`).join('\n')
    return forAnyone(crowd + file).allows(`/${path}`) === (matching[0]?.allow ?? true)
  })
  fc.assert(property, { seed: 9309, numRuns: 2500 })
})

test('any bytes parse', () => {
  const property = fc.property(fc.uint8Array(), fc.string({ unit: 'binary' }), (bytes, path) => {
    const rules = parseRobots(Buffer.concat([Buffer.from('User-agent: *\nDisallow: /'), bytes]), ['metegate'])
    return typeof rules.allows(path) === 'boolean'
  })
  fc.assert(property, { seed: 9309, numRuns: 500 })
})

test('the rules of 8 MiB of files are kept ready, and older ones are parsed again', async () => {
  const text = 'User-agent: *\nDisallow: /private\n#'.padEnd(500_000, 'x')
  const keeper = new RobotsCache(
    partial({ store: { now: () => 0, peek: () => ({ good: { text, at: 0 } }) } }),
    undefined,
    undefined,
  )
  const rulesOf = (site): Promise<Untyped> =>
    keeper.rulesFor(partial({ host: { base: `https://site${site}.test` } }), undefined, undefined)
  const kept = await Promise.all(Array.from({ length: 17 }, (_, site) => rulesOf(site)))
  expect(await rulesOf(1)).toBe(kept[1])
  expect(await rulesOf(0)).not.toBe(kept[0])
  expect((await rulesOf(0)).allows('/private')).toBe(false)
})
