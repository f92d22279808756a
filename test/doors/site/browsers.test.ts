// Five people behind one address read a site through the preset in Chromium, while a scraper floods it.
// Under FULL_LOAD the documentation is Python's own, from Debian's python3-doc, or the Sphinx tree in SPHINX_TREE.
import { spawn } from 'node:child_process'
import { once } from 'node:events'
import { existsSync, readFileSync, rmSync, writeFileSync } from 'node:fs'
import { readFile } from 'node:fs/promises'
import { Agent } from 'node:http'
import { connect } from 'node:net'
import { extname, join } from 'node:path'
import { chromium } from 'playwright-core'
import { afterAll, beforeAll, describe, expect, onTestFinished, test } from 'vitest'
import { CertificateAuthority, createAuthority } from '#metegate/proxy/certificate-authority'
import { CHROMIUM } from '../../console/browser.js'
import { scratchDir } from '../../support/gateway.js'
import { eventually, freePort, send, startOrigin } from '../../support/http.js'
import { FULL_LOAD } from '../../support/load.js'
import { findProgram, lacks } from '../../support/programs.js'
import { startPreset } from './preset.js'

const TREE = process.env.SPHINX_TREE ?? '/usr/share/doc/python3.11/html'
const READERS = FULL_LOAD ? 5 : 2
const SCRAPER_THREADS = FULL_LOAD ? 200 : 50
const THUMBNAILS = 60
/** The origin server takes this long over each request, so that a page's requests overlap. */
const ORIGIN_MS = 30
const TYPES = { '.html': 'text/html', '.css': 'text/css', '.js': 'text/javascript', '.svg': 'image/svg+xml' }

const each = (count, make) => Array.from({ length: count }, (_, index) => make(index))
const GALLERY = `<link rel="stylesheet" href="/site.css">${each(THUMBNAILS, (n) => `<img src="/thumbnails/${n}.svg">`).join('')}`
/** Like Sphinx's, this search asks for the page of every result at once. */
const SEARCH = `<ul class="search"></ul><script>for (let n = 0; n < 40; n++) fetch('/results/' + n).then((reply) =>
  reply.ok && document.querySelector('ul').insertAdjacentHTML('beforeend', '<li><p class="context">Found'))</script>`

async function contentOf(path) {
  if (path === '/gallery.html') return GALLERY
  if (path === '/search.html') return SEARCH
  if (path === '/site.css') return 'img { width: 40px }'
  if (path.startsWith('/thumbnails/')) return '<svg xmlns="http://www.w3.org/2000/svg" width="9" height="9"/>'
  return path.startsWith('/docs/') ? readFile(join(TREE, path.slice('/docs'.length))).catch(() => undefined) : 'Text'
}

const isMissing =
  lacks(CHROMIUM, 'chromium') ||
  lacks(findProgram('caddy'), 'caddy') ||
  (FULL_LOAD && lacks(existsSync(TREE), 'python3-doc'))

describe.skipIf(isMissing)('readers on one address, beside a scraper', () => {
  let origin
  let browser
  let dir
  let scraping = 0
  let mostScraping = 0

  beforeAll(async () => {
    origin = await startOrigin(async (req, res) => {
      const path = new URL(req.url, origin.url).pathname
      const isScraper = path === '/scraped'
      if (isScraper) mostScraping = Math.max(mostScraping, ++scraping)
      const content = await contentOf(path)
      setTimeout(() => {
        if (isScraper) scraping--
        res.writeHead(content === undefined ? 404 : 200, { 'content-type': TYPES[extname(path)] ?? 'text/plain' })
        res.end(content)
      }, ORIGIN_MS)
    })
    dir = scratchDir()
    // The browser can resolve no name, so it reaches nothing but the addresses that it is sent to.
    const args = [
      '--disable-gpu',
      '--disable-background-networking',
      '--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1',
    ]
    browser = await chromium.launch({ executablePath: CHROMIUM, args, env: { HOME: dir, PATH: '/usr/bin:/bin' } })
  })
  afterAll(async () => {
    await browser.close()
    origin.close()
    rmSync(dir, { recursive: true, force: true })
  })

  /** Runs the inline recipe over TLS, which is how a browser gets HTTP/2. Gives its URL. */
  async function startCaddy(siteUrl) {
    const port = await freePort()
    const { cert, key } = await new CertificateAuthority(await createAuthority(Date.now()), Date.now).issue('127.0.0.1')
    writeFileSync(join(dir, 'site.pem'), `${cert}\n${key}`)
    const recipe = readFileSync(new URL('../../../examples/edge/Caddyfile.inline', import.meta.url), 'utf8')
      .replace('http://127.0.0.1:8000 {', `https://127.0.0.1:${port} {\n\ttls site.pem site.pem`)
      .replace('127.0.0.1:8080', new URL(siteUrl).host)
    const options = '{\n\tadmin off\n\tauto_https off\n\tservers {\n\t\tprotocols h1 h2\n\t}\n}\n'
    writeFileSync(join(dir, 'Caddyfile'), options + recipe)
    const caddy = spawn(findProgram('caddy') ?? '', ['run'], { cwd: dir, env: { HOME: dir }, stdio: 'ignore' })
    const exited = once(caddy, 'exit')
    onTestFinished(async () => {
      caddy.kill('SIGKILL')
      await exited
    })
    await eventually(() => {
      const socket = connect(port, '127.0.0.1')
      return once(socket, 'connect').then(
        () => socket.destroy(),
        () => false,
      )
    })
    return `https://127.0.0.1:${port}`
  }

  /** Reads the documentation, the gallery and a search, and reports all that went wrong. */
  async function read(baseURL) {
    const context = await browser.newContext({ baseURL, ignoreHTTPSErrors: true })
    const page = await context.newPage()
    page.setDefaultTimeout(120_000)
    const seen = { requests: 0, faults: [] as string[], protocol: '', results: 0 }
    page.on('response', (response) => {
      seen.requests++
      if (response.status() >= 400 && response.status() !== 404)
        seen.faults.push(`${response.status()} ${response.url()}`)
    })
    page.on('requestfailed', (request) => seen.faults.push(`${request.failure()?.errorText} ${request.url()}`))
    const docs = ['index', 'tutorial/index', 'library/index', 'library/os', 'library/asyncio-task']
    for (const name of FULL_LOAD ? docs : []) await page.goto(`/docs/${name}.html`)
    await page.goto('/gallery.html')
    expect(
      await page.evaluate('[...document.images].filter((image) => image.naturalWidth && image.width === 40).length'),
    ).toBe(THUMBNAILS)
    seen.protocol = await page.evaluate(`performance.getEntriesByType('navigation')[0].nextHopProtocol`)
    await page.goto(FULL_LOAD ? '/docs/search.html?q=socket' : '/search.html')
    if (FULL_LOAD) await page.getByText('Search finished').waitFor()
    else await page.locator('.context').nth(39).waitFor()
    await page.waitForLoadState('networkidle')
    seen.results = await page.locator('ul.search li').count()
    await context.close()
    return seen
  }

  /** Asks for pages on many connections, each as soon as the last is answered, until `shouldStop`. */
  async function scrape(url, shouldStop) {
    const agent = new Agent({ keepAlive: true })
    const statuses: number[] = []
    const thread = async () => {
      const request = { agent, headers: { 'x-forwarded-for': '198.51.100.1', 'user-agent': 'Mozilla/5.0' } }
      while (!shouldStop(statuses)) statuses.push((await send(`${url}/scraped`, request)).status)
    }
    await Promise.all(each(SCRAPER_THREADS, thread))
    agent.destroy()
    return statuses
  }

  test.for([
    ['inline', 'http/1.1'],
    ['behind Caddy', 'h2'],
  ])('%s, no reader is refused and the scraper is held to its share', { timeout: 400_000 }, async ([way, protocol]) => {
    const gateway = await startPreset(origin)
    onTestFinished(() => gateway.close())
    const { main } = gateway.sites
    const url = way === 'inline' ? main : await startCaddy(main)
    const { rate, in_flight } = gateway.profiles.visitor.limits
    const perMinute = Number.parseInt(rate, 10)

    mostScraping = 0
    let areReading = true
    const startedAt = performance.now()
    // At full size the scraper goes on until it has run into its rate. The quick form stops well short of that.
    const isDone = (statuses) => (FULL_LOAD ? !areReading && statuses.length > perMinute : statuses.length >= 200)
    const scraped = scrape(main, isDone)
    const readers = await Promise.all(each(READERS, () => read(url))).finally(() => {
      areReading = false
    })
    const statuses = await scraped
    const minutes = Math.ceil((performance.now() - startedAt) / 60_000)
    const served = statuses.filter((status) => status === 200).length
    if (FULL_LOAD) console.log(way, { readers, scraper: { sent: statuses.length, served, minutes, mostScraping } })

    for (const reader of readers) expect(reader).toMatchObject({ faults: [], protocol })
    expect(Math.min(...readers.map(({ results }) => results))).toBeGreaterThanOrEqual(40)
    expect(await gateway.ledger({ event: 'refuse', task: '127.0.0.1/32' })).toEqual([])
    expect(statuses.filter((status) => status !== 200 && status !== 429)).toEqual([])
    expect(served).toBeLessThanOrEqual(perMinute * minutes)
    expect(mostScraping).toBeLessThanOrEqual(in_flight)
  })
})
