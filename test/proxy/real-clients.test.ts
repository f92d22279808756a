import { spawn } from 'node:child_process'
import { createHash } from 'node:crypto'
import { mkdirSync, readFileSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { chromium } from 'playwright-core'
import { afterAll, beforeAll, describe, expect, test } from 'vitest'
import { html, range, startWeb } from '../doors/egress/web.js'
import { run } from '../support/gateway.js'
import { findProgram, lacks } from '../support/programs.js'

const NO_BYPASS = { no_proxy: '', NO_PROXY: '' }
const needs = (program) => lacks(findProgram(program), program)

describe('clients that we did not write, over https', () => {
  let web
  let agent

  beforeAll(async () => {
    const tls = { tls: true, name: 'localhost' }
    const hosts = { docs: tls, git: tls, npm: { ...tls, kind: 'api' }, shop: { ...tls, interval: '5s' } }
    const profiles = {
      browser: { limits: { in_flight: 2 }, allow: { read: { urls: ['https://localhost:*/'] } } },
      narrow: { allow: { read: { urls: ['https://localhost:*/guide/'] } } },
    }
    web = await startWeb(hosts, { config: { profiles } })
    agent = await web.agent()
  })
  afterAll(() => web.close())

  const targetsDrawn = async ({ id }) => (await web.gateway.ledger({ grant: id, event: 'draw' })).map((e) => e.target)
  const curl = ({ proxyUrl }, ...args) =>
    run('curl', ['-sS', '--cacert', web.ca, ...args], { env: { ...NO_BYPASS, https_proxy: proxyUrl } })

  test('`metegate ca` prints the path of the certificate', async () => {
    expect((await web.gateway.cli(['ca'])).stdout).toBe(`${web.ca}\n`)
    expect(readFileSync(web.ca, 'utf8')).toMatch(/^-----BEGIN CERTIFICATE-----[^-]+-----END CERTIFICATE-----\n$/)
  })

  test.skipIf(needs('curl'))('curl reads and writes, and sees a refusal inside the tunnel', async () => {
    const { url } = web.sites.docs
    expect(await curl(agent, `${url}/a`, `${url}/b`)).toMatchObject({ code: 0, stdout: 'ok /aok /b' })
    expect((await curl(agent, '-d', 'x=1', `${url}/form`)).stdout).toBe('ok /form')
    const refused = await curl(await web.agent('narrow'), `${url}/other`)
    expect(JSON.parse(refused.stdout)).toMatchObject({ status: 403, code: 'out_of_scope' })
  })

  test.skipIf(needs('git'))('git is asked for credentials, and then clones', async () => {
    const source = join(web.dir, 'project')
    mkdirSync(source)
    writeFileSync(join(source, 'file.txt'), 'cloned\n')
    const identity = ['-c', 'user.name=t', '-c', 'user.email=t@example.com']
    for (const args of [
      ['init', '-q'],
      ['add', '.'],
      [...identity, 'commit', '-qm', 'One'],
    ]) {
      await run('git', args, { cwd: source })
    }
    web.sites.git.handle = (req, res) => gitBackend(web.dir, req, res)
    const env = { ...NO_BYPASS, https_proxy: agent.proxyUrl, GIT_SSL_CAINFO: web.ca, GIT_TRACE_CURL: '1' }
    const clone = await run('git', ['clone', `${web.sites.git.url}/project`, 'copy'], { cwd: web.dir, env })
    expect(clone.code, clone.stderr).toBe(0)
    expect(clone.stderr).toContain('HTTP/1.1 407')
    expect(readFileSync(join(web.dir, 'copy/file.txt'), 'utf8')).toBe('cloned\n')
  })

  test.skipIf(needs('npm'))('npm installs from a registry', async () => {
    const { npm: registry } = web.sites
    const [source, project] = ['package', 'app'].map((name) => join(web.dir, name))
    for (const dir of [source, project]) mkdirSync(dir)
    const manifest = { name: 'tiny', version: '1.0.0' }
    writeFileSync(join(source, 'package.json'), JSON.stringify(manifest))
    writeFileSync(join(project, 'package.json'), '{}')
    await run('tar', ['czf', 'tiny.tgz', 'package'], { cwd: web.dir })
    const tarball = readFileSync(join(web.dir, 'tiny.tgz'))
    const dist = { tarball: `${registry.url}/tiny.tgz`, shasum: createHash('sha1').update(tarball).digest('hex') }
    const document = { name: 'tiny', 'dist-tags': { latest: '1.0.0' }, versions: { '1.0.0': { ...manifest, dist } } }
    registry.handle = (req, res) => res.end(req.url === '/tiny' ? JSON.stringify(document) : tarball)
    const settings = {
      registry: registry.url,
      'https-proxy': agent.proxyUrl,
      noproxy: 'none',
      cafile: web.ca,
      cache: join(web.dir, 'npm'),
    }
    const flags = Object.entries(settings).map(([key, value]) => `--${key}=${value}`)
    const quiet = ['--no-audit', '--no-fund', '--no-update-notifier']
    const install = await run('npm', ['install', 'tiny', ...flags, ...quiet], { cwd: project, env: NO_BYPASS })
    expect(install.code, install.stderr).toBe(0)
    expect(JSON.parse(readFileSync(join(project, 'node_modules/tiny/package.json'), 'utf8'))).toEqual(manifest)
    expect(await targetsDrawn(agent)).toContain(dist.tarball)
  })

  test.skipIf(needs('python3'))("Python's urllib reads, with the strict certificate check of 3.13", async () => {
    const script = `
import ssl, sys, urllib.request
context = ssl.create_default_context(cafile=sys.argv[2])
context.verify_flags |= ssl.VERIFY_X509_STRICT
print(urllib.request.urlopen(sys.argv[1], context=context).read().decode())`
    const env = { ...NO_BYPASS, https_proxy: agent.proxyUrl }
    const result = await run('python3', ['-c', script, `${web.sites.docs.url}/python`, web.ca], { env })
    expect(result.stdout, result.stderr).toBe('ok /python\n')
  })

  test("Node's fetch reads", async () => {
    const script = `
import { EnvHttpProxyAgent, setGlobalDispatcher } from 'undici'
setGlobalDispatcher(new EnvHttpProxyAgent())
console.log(await (await fetch(process.argv[1])).text())`
    const env = { ...NO_BYPASS, https_proxy: agent.proxyUrl, NODE_EXTRA_CA_CERTS: web.ca }
    const result = await run(process.execPath, ['--input-type=module', '-e', script, `${web.sites.docs.url}/node`], {
      env,
    })
    expect(result.stdout, result.stderr).toBe('ok /node\n')
  })

  test.skipIf(needs('chromium') || needs('certutil'))(
    'Chromium loads a page of 30 parts at a slow pace, with two slots',
    async () => {
      const { shop } = web.sites
      const scripts = range(30).map((index) => `<script src="/part/${index}.js"></script>`)
      shop.handle = (req, res) => {
        if (req.url === '/') html(res, `<!doctype html><title>Shop</title><div id="root"></div>${scripts.join('')}`)
        else res.writeHead(200, { 'content-type': 'text/javascript' }).end('root.textContent += "x"')
      }
      const visitor = await web.agent('browser')
      const proxy = { server: web.gateway.url, username: 'agent', password: visitor.token, bypass: '<-loopback>' }
      // Chromium takes its CAs from the NSS database in the user's home.
      const database = join(web.dir, '.pki/nssdb')
      mkdirSync(database, { recursive: true })
      await run('certutil', ['-d', `sql:${database}`, '-N', '--empty-password'])
      const trusted = await run('certutil', [
        '-d',
        `sql:${database}`,
        '-A',
        '-n',
        'Metegate',
        '-t',
        'C,,',
        '-i',
        web.ca,
      ])
      expect(trusted.code, trusted.stderr).toBe(0)
      const env = { ...process.env, HOME: web.dir }
      const browser = await chromium.launch({ executablePath: findProgram('chromium'), proxy, env })
      try {
        const tab = await browser.newPage()
        await tab.goto(`${shop.url}/`)
        expect(await tab.textContent('#root')).toBe('x'.repeat(30))
      } finally {
        await browser.close()
      }
      expect(await targetsDrawn(visitor)).toContain(`${shop.url}/part/29.js`)
      expect(JSON.stringify(shop.requests)).not.toMatch(/chrom/i)
    },
  )
})

/** Git's own smart HTTP server, which is a CGI program. */
async function gitBackend(root, req, res) {
  const [PATH_INFO, QUERY_STRING = ''] = req.url.split('?')
  const request = { PATH_INFO, QUERY_STRING, REQUEST_METHOD: req.method, CONTENT_TYPE: req.headers['content-type'] }
  const env = { ...process.env, ...request, GIT_PROJECT_ROOT: root, GIT_HTTP_EXPORT_ALL: '1' }
  const backend = spawn('git', ['http-backend'], { env })
  req.pipe(backend.stdin)
  const output = Buffer.concat(await backend.stdout.toArray())
  const end = output.indexOf('\r\n\r\n')
  const lines = output.subarray(0, end).toString().split('\r\n')
  res
    .writeHead(
      200,
      lines.flatMap((line) => line.split(': ')),
    )
    .end(output.subarray(end + 4))
}
