import { gzipSync } from 'node:zlib'
import { Client } from '@modelcontextprotocol/sdk/client/index.js'
import { StreamableHTTPClientTransport } from '@modelcontextprotocol/sdk/client/streamableHttp.js'
import { afterAll, beforeAll, describe, expect, onTestFinished, test } from 'vitest'
import { startGateway } from '../../support/gateway.js'
import { eventually, startOrigin } from '../../support/http.js'
import { STORES } from '../../support/stores.js'

const html = { 'content-type': 'text/html' }
const bytes = (...parts: (string | number[])[]) => Buffer.concat(parts.map((part) => Buffer.from(part)))
const LONG = Array.from({ length: 5000 }, (_, n) => `line ${n} 😀`).join('\n')
const PNG = bytes([0x89], 'PNG', [0, 1, 2])

const SITEMAP = '<urlset><url><loc>https://site.test/é</loc></url></urlset>'
const TARBALL = gzipSync(Buffer.alloc(512))

/** The smallest PDF that readers accept, with one line of text on each page. They rebuild the missing index. */
function pdfOf(...lines: string[]): string {
  const font = '/Resources<</Font<</F<</Type/Font/Subtype/Type1/BaseFont/Helvetica>>>>>>'
  const pages = lines.map((line, index) => {
    const text = `BT /F 12 Tf 20 100 Td (${line}) Tj ET`
    return `${3 + 2 * index} 0 obj<</Type/Page/Parent 2 0 R/MediaBox[0 0 400 200]${font}/Contents ${4 + 2 * index} 0 R>>endobj
${4 + 2 * index} 0 obj<</Length ${text.length}>>stream\n${text}\nendstream endobj`
  })
  const kids = lines.map((_line, index) => `${3 + 2 * index} 0 R`).join(' ')
  const tree = `2 0 obj<</Type/Pages/Kids[${kids}]/Count ${lines.length}>>endobj`
  return ['%PDF-1.4', '1 0 obj<</Type/Catalog/Pages 2 0 R>>endobj', tree, ...pages, 'trailer<</Root 1 0 R>>'].join('\n')
}

const PAGES = {
  '/report': [200, { 'content-type': 'application/pdf' }, pdfOf('First words', 'Last words')],
  '/scan': [200, { 'content-type': 'application/octet-stream' }, pdfOf('', '')],
  '/damaged': [200, { 'content-type': 'application/pdf' }, '%PDF-1.4 and nothing more'],
  '/sitemap.xml.gz': [200, { 'content-type': 'application/gzip' }, gzipSync(SITEMAP)],
  '/mislabelled.xml.gz': [200, { 'content-type': 'text/xml' }, gzipSync(SITEMAP)],
  '/files.tar.gz': [200, { 'content-type': 'application/gzip' }, TARBALL],
  '/undeclared': [200, html, Buffer.from('<p>Grüße, café', 'latin1')],
  '/stray-byte': [200, html, bytes('<p>Grüße ', [0xff])],
  '/robots.txt': [200, {}, 'User-agent: *\nDisallow: /closed'],
  '/guide/page': [200, html, '<title>Guide</title><h1>Start</h1><a href="next">Next</a><script>track()</script>'],
  '/packed': [200, { ...html, 'content-encoding': 'gzip' }, gzipSync('<h1>Packed</h1>')],
  '/shift-jis': [200, html, bytes('<meta charset="Shift_JIS"><p>', [0x93, 0xfa, 0x96, 0x7b])],
  '/euro': [200, { 'content-type': 'text/html; charset=windows-1252' }, bytes('<p>5 ', [0x80])],
  '/latin': [200, { 'content-type': 'text/plain; charset="ISO-8859-1"' }, bytes([0x80, 0xe9])],
  '/utf-16': [200, { 'content-type': 'text/plain' }, Buffer.from('\ufeffwide', 'utf16le')],
  '/data': [200, { 'content-type': 'application/json' }, '{"é":"<meta charset=big5>"}'],
  '/picture': [200, { 'content-type': 'image/png' }, PNG],
  '/long': [200, { 'content-type': 'text/plain', 'cache-control': 'max-age=600' }, LONG],
  '/huge': [200, { 'content-type': 'text/plain' }, Buffer.alloc(9 * 2 ** 20, 'a')],
  '/corrupt': [200, { 'content-type': 'text/plain', 'content-encoding': 'gzip' }, 'not gzip'],
  '/all-aside': [200, html, `<main>&nbsp;</main><aside>${'<p>Some words.'.repeat(100)}</aside>`],
  '/shell': [200, html, '<div id="root"></div><script src="/app.js"></script>'],
  '/caf%C3%A9': [200, html, 'Open'],
  '/accent': [302, { location: Buffer.from('/café').toString('latin1') }, ''],
  '/loop': [302, { location: '/loop' }, ''],
}

describe.each(STORES)('fetching on %s', (store) => {
  let origin
  let unnamed
  let gateway
  let token
  let config

  beforeAll(async () => {
    unnamed = await startOrigin()
    origin = await startOrigin((req, res) => {
      if (req.url === '/changing') {
        const version = origin.requests.filter(({ url }) => url === '/changing').length
        return res.writeHead(200, { ...html, 'cache-control': 'no-store' }).end(`<p>${`v${version} `.repeat(100)}`)
      }
      const to = new URL(req.url, origin.url).searchParams.get('to')
      const [status, headers, body] = to
        ? [302, { location: to }, '']
        : (PAGES[req.url] ?? [404, html, '<h1>Gone</h1>'])
      if (req.url !== '/hang') res.writeHead(status, headers).end(body)
    })
    config = {
      egress: { contact: 'https://fleet.test/bot', hosts: { [origin.host]: { private: true, interval: '0s' } } },
      profiles: {
        web: { allow: { web: { urls: [`${origin.url}/`, `${unnamed.url}/`] } } },
        once: { allow: { web: { urls: [`${origin.url}/`], calls: 1 } } },
      },
    }
    gateway = await startGateway(config, { store })
    token = (await gateway.issue('web')).token
  })
  afterAll(async () => {
    await gateway.close()
    origin.close()
    unnamed.close()
  })

  const fetchPage = (path: string, more = {}, as = token) =>
    gateway.send('/v1/fetch', { token: as, json: { url: origin.url + path, ...more } })
  const via = (to: string) => `/go?to=${encodeURIComponent(to)}`

  test('gives Markdown with absolute links, or the HTML as it is', async () => {
    expect((await fetchPage('/guide/page')).json).toMatchObject({
      url: `${origin.url}/guide/page`,
      status: 200,
      title: 'Guide',
      format: 'markdown',
      content: `# Start\n\n[Next](${origin.url}/guide/next)`,
    })
    const raw = (await fetchPage('/guide/page', { format: 'raw' })).json
    expect(raw).toMatchObject({ content: PAGES['/guide/page'][2], cache_status: expect.stringContaining('hit') })
  })

  test.each([
    ['/packed', '# Packed'],
    ['/shift-jis', '日本'],
    ['/euro', '5 €'],
    ['/latin', '€é'],
    ['/utf-16', 'wide'],
    ['/data', PAGES['/data'][2]],
    ['/picture', PNG.toString('base64')],
    ['/accent', 'Open'],
    ['/undeclared', 'Grüße, café'],
    ['/stray-byte', 'Grüße \ufffd'],
    ['/report', '## Page 1\n\nFirst words\n\n## Page 2\n\nLast words'],
    ['/sitemap.xml.gz', SITEMAP],
    ['/mislabelled.xml.gz', SITEMAP],
    ['/files.tar.gz', TARBALL.toString('base64')],
    ['/missing', '# Gone'],
  ])('reads %s', async (path, content) => {
    expect((await fetchPage(path)).json.content).toBe(content)
  })

  test('the parts of a long page join up, with no character split, for one fetch', async () => {
    const parts = []
    for (let start = 0; start !== undefined; ) {
      const { json } = await fetchPage('/long', { start, max_length: 4999 })
      parts.push(json.content)
      start = json.next_start
    }
    expect(parts.length).toBeGreaterThan(10)
    expect(parts.map((part) => part.toWellFormed()).join('')).toBe(LONG)
    expect(origin.requests.filter(({ url }) => url === '/long')).toHaveLength(1)
  })

  test('a page that cannot be cached is read in parts from one download, by its own grant alone', async () => {
    const [reader, other] = [await gateway.issue('web'), await gateway.issue('web')]
    const part = async (start, { token }, node = gateway) =>
      (await node.send('/v1/fetch', { token, json: { url: `${origin.url}/changing`, start, max_length: 5 } })).json
    const secondNode = store === 'postgres' ? await startGateway(config, { join: gateway }) : gateway
    if (secondNode !== gateway) onTestFinished(() => secondNode.close())
    expect(await part(0, reader)).toMatchObject({ content: 'v1 v1', next_start: 5 })
    expect(await part(6, other)).toMatchObject({ content: 'v2 v2', note: expect.stringContaining('may not join up') })
    expect(await part(6, reader, secondNode)).toMatchObject({ content: 'v1 v1' })
    expect(await part(0, reader, secondNode)).toMatchObject({ content: 'v3 v3' })
    expect(await part(6, reader)).toMatchObject({ content: 'v3 v3' })
    expect((await gateway.ledger({ grant: reader.id })).filter(({ event }) => event === 'draw')).toHaveLength(4)
    await gateway.revoke(reader.id)
    expect(await part(12, reader)).toMatchObject({ code: 'revoked' })
  })

  test('says why a PDF has no text, and gives any PDF as it is when asked', async () => {
    expect((await fetchPage('/scan')).json.note).toContain("2 of the PDF's 2 pages have no text")
    expect((await fetchPage('/damaged')).json.detail).toContain('it is a damaged PDF')
    expect(atob((await fetchPage('/report', { format: 'raw' })).json.content)).toBe(PAGES['/report'][2])
  })

  test('a redirect is a request of its own: drawn, recorded, and the base of links', async () => {
    const grant = await gateway.issue('web')
    const { json } = await fetchPage(via('/guide/page#top'), {}, grant.token)
    expect(json).toMatchObject({ url: `${origin.url}/guide/page`, content: expect.stringContaining('/guide/next') })
    expect((await gateway.ledger({ grant: grant.id })).filter(({ event }) => event === 'draw')).toHaveLength(2)
    expect((await fetchPage(via('/guide/page'), {}, (await gateway.issue('once')).token)).code).toBe('exhausted')
  })

  test('every hop is checked afresh', async () => {
    const targets = ['/closed', 'https://elsewhere.invalid/', `${unnamed.url}/`, 'ftp://files.invalid/', '/loop']
    const codes = []
    for (const to of targets) codes.push((await fetchPage(via(to))).code)
    expect(codes).toEqual([
      'robots_disallowed',
      'out_of_scope',
      'address_forbidden',
      'upstream_failed',
      'upstream_failed',
    ])
    expect([...unnamed.requests, ...origin.requests.filter(({ url }) => url === '/closed')]).toEqual([])
  })

  test.each([
    ['/huge', 'too_large'],
    ['/corrupt', 'upstream_failed'],
    ['/shell', 'soft_block'],
  ])('%s is refused as %s', async (path, code) => {
    expect((await fetchPage(path)).code).toBe(code)
  })

  test.each([
    [{ url: 'docs.test/guide' }, 'url: must be an absolute http or https URL'],
    [{ url: 'ftp://files.invalid/' }, 'url: must be'],
    [{ url: `https://docs.test/${'a'.repeat(8192)}` }, '8192 characters'],
    [{ format: 'pdf' }, 'format'],
    [{ start: -1 }, 'start'],
    [{ maxLength: 5 }, 'maxLength'],
  ])('bad input is told what is wrong (%#)', async (input, detail) => {
    expect((await fetchPage('/', input)).json).toMatchObject({ status: 400, detail: expect.stringContaining(detail) })
  })

  test("does not send the caller's token to a site", async () => {
    expect((await fetchPage(`/search?q=${token}&page=1`)).code).toBe('invalid_request')
    expect(JSON.stringify(origin.requests)).not.toContain(token)
  })

  test('needs a token', async () => {
    expect((await fetchPage('/guide/page', {}, '')).code).toBe('no_grant')
  })

  test('a caller that hangs up is settled, and the origin is let go', async () => {
    const grant = await gateway.issue('web')
    const leave = new AbortController()
    const arrived = new Promise((resolve) =>
      origin.server.on('request', (req, res) => req.url === '/hang' && resolve(res)),
    )
    const asking = gateway.send('/v1/fetch', {
      token: grant.token,
      json: { url: `${origin.url}/hang` },
      signal: leave.signal,
    })
    const response: Untyped = await arrived
    leave.abort()
    await expect(asking).rejects.toThrow()
    await eventually(() => response.closed)
    await eventually(async () => (await gateway.ledger({ grant: grant.id })).some(({ event }) => event === 'settle'))
  })

  test('an agent reports its yield, for pages in its scope only', async () => {
    const report = (url: string) => gateway.send('/v1/fetch/yield', { token, json: { url, items: 0 } })
    expect((await report(`${origin.url}/list`)).status).toBe(200)
    expect((await report('https://elsewhere.invalid/')).code).toBe('out_of_scope')
  })

  test('the tool reads in parts, and words failures for a model', async () => {
    const client = new Client({ name: 'test', version: '1' })
    const requestInit = { headers: { authorization: `Bearer ${token}` } }
    await client.connect(new StreamableHTTPClientTransport(new URL('/mcp', gateway.url), { requestInit }))
    onTestFinished(() => client.close())
    const call = async (path: string, more = {}) => {
      const result = await client.callTool({ name: 'metegate__fetch', arguments: { url: origin.url + path, ...more } })
      return {
        text: (result.content as Untyped)[0].text,
        isError: result.isError,
        code: (result._meta as Untyped)?.['metegate/refusal']?.code,
      }
    }

    const listed = (await client.listTools()).tools.find(({ name }) => name === 'metegate__fetch')
    expect(listed.inputSchema.required).toEqual(['url'])
    expect((await call('/guide/page')).text).toContain(`[Next](${origin.url}/guide/next)`)
    const start = Number(/start: (\d+)/.exec((await call('/long')).text)[1])
    expect((await call('/long', { start })).text).toContain(`\n\n${LONG.slice(start, start + 100)}`)
    expect((await call('/report')).text).toContain('## Page 2\n\nLast words')
    expect((await call('/scan')).text).toContain('have no text')
    expect((await call('/all-aside')).text).toMatch(/Set whole_page.*The page has no text/s)
    expect((await call('/scan', { start: 999 })).text).toMatch(/have no text.*none from that start/s)
    expect((await call('/huge')).text).toMatch(/through the proxy\. Do not retry it unchanged\.$/)
    expect((await call('/picture')).text).toContain('is not text but image/png')
    expect(await call('/missing')).toMatchObject({ isError: true, text: expect.stringContaining('status 404') })
    expect(await call('/closed')).toMatchObject({ isError: true, code: 'robots_disallowed' })
    expect(await call('/', { start: 'x' })).toMatchObject({ isError: true, code: 'invalid_request' })
  })
})
