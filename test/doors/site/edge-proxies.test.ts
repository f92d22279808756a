import { spawn } from 'node:child_process'
import { once } from 'node:events'
import { readFileSync, rmSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { fileURLToPath } from 'node:url'
import { afterAll, beforeAll, describe, expect, test } from 'vitest'
import { WebSocket, WebSocketServer } from 'ws'
import { loadConfig } from '#metegate/config/load'
import { scratchDir } from '../../support/gateway.js'
import { eventually, freePort, send, startOrigin } from '../../support/http.js'
import { findProgram, lacks } from '../../support/programs.js'
import { answer, startSites } from './support.js'

const EXAMPLES = fileURLToPath(new URL('../../../examples/edge/', import.meta.url))
/** An origin's 404 makes nginx redirect internally, and so ask the check a second time. */
const FALLBACK = 'proxy_intercept_errors on; error_page 404 = /docs/fallback; error_page 403'
const FORGEABLE = [
  ...['metegate-contract', 'metegate-purpose', 'metegate_workload', 'x-original-url', 'x-rewrite-url', 'x-real-ip'],
  ...['forwarded', 'x-forwarded-for', 'x-forwarded-host', 'x-forwarded-proto', 'x-forwarded-prefix'],
]

/** Each gives the arguments that run its program on a recipe, on loopback and with no port of its own. */
const PROGRAMS = {
  nginx: (recipe, file, dir) => {
    const paths = ['client_body', 'proxy', 'fastcgi', 'uwsgi', 'scgi'].map((name) => `${name}_temp_path ${dir};`)
    const http = `access_log off; ${paths.join(' ')} ${recipe.replace('error_page 403', FALLBACK)}`
    const whole = `daemon off; master_process off; pid ${dir}/pid; error_log stderr; events {} http { ${http} }`
    return ['-c', file('nginx.conf', whole)]
  },
  caddy: (recipe, file) => {
    const whole = `{\n\tadmin off\n\tauto_https off\n}\n${recipe}`
    return ['run', '--adapter', 'caddyfile', '--config', file('Caddyfile', whole)]
  },
  traefik: (recipe, file, _dir, port) => [
    ...['--global.checknewversion=false', '--global.sendanonymoususage=false'],
    ...[
      `--entrypoints.web.address=127.0.0.1:${port}`,
      `--providers.file.filename=${file('traefik-dynamic.yaml', recipe)}`,
    ],
  ],
}

const RECIPES = [
  { program: 'nginx', recipe: 'nginx-check.conf', check: true },
  { program: 'nginx', recipe: 'nginx-inline.conf' },
  { program: 'caddy', recipe: 'Caddyfile.check', check: true },
  { program: 'caddy', recipe: 'Caddyfile.inline' },
  // Debian has no Traefik, so its recipe is run only where it happens to be installed.
  ...(findProgram('traefik') ? [{ program: 'traefik', recipe: 'traefik-dynamic.yaml', check: true }] : []),
]

let origin
let gateway
const ports = {}

beforeAll(async () => {
  origin = await startOrigin((req, res) => {
    const isFirst = req.url === '/docs/missing' && origin.requests.at(-2)?.url !== req.url
    if (isFirst) res.writeHead(404).end()
    else answer(req, res)
  })
  new WebSocketServer({ server: origin.server })
  const site = (url, way) => ({
    ...{ url, ...way, trusted_proxies: ['127.0.0.1'], open: [{ paths: ['/healthz'] }] },
    // The second makes a challenge twice as long.
    offers: [
      { profile: 'member', issuer: 'lab', approve: { policy: 'true' } },
      { profile: 'member', issuer: 'lab', dpop: true },
    ],
  })
  const sites = { envoy: site('https://docs.example.com', { forward_auth: 'envoy' }) }
  for (const [index, { program, check }] of RECIPES.entries()) {
    ports[index] = await freePort()
    sites[`edge${index}`] = site(
      `http://127.0.0.1:${ports[index]}`,
      check ? { forward_auth: program } : { origin: origin.url },
    )
  }
  const allow = { docs: { paths: ['/docs/'] }, edit: { class: 'write', paths: ['/docs/'] } }
  const anonymous = [{ profile: 'visitor', when: "headers.connection != 'upgrade'" }]
  const open = { url: 'https://open.example.com', forward_auth: 'envoy', anonymous }
  const visitor = { limits: { calls: 100 }, allow: { edit: { ...allow.edit, approve: 'none' }, docs: allow.docs } }
  const profiles = { member: { limits: { calls: 100 }, allow }, visitor }
  gateway = await startSites({ sites: { ...sites, open }, profiles })
})
afterAll(async () => {
  await gateway.close()
  origin.close()
})

const seen = () => origin.requests.at(-1)

for (const [index, { program, recipe }] of RECIPES.entries()) {
  describe.skipIf(lacks(findProgram(program), program))(`behind ${recipe}`, () => {
    let site
    let stop

    beforeAll(async () => {
      const dir = scratchDir()
      const file = (name, text) => writeFileSync(join(dir, name), text) ?? join(dir, name)
      const at = { 8000: ports[index], 8080: new URL(gateway.sites[`edge${index}`]).port, 3000: origin.port }
      const text = readFileSync(EXAMPLES + recipe, 'utf8').replace(/(?<=127\.0\.0\.1:)\d+/g, (port) => at[port])
      const env = { ...process.env, HOME: dir, XDG_CONFIG_HOME: dir, XDG_DATA_HOME: dir }
      const child = spawn(findProgram(program), PROGRAMS[program](text, file, dir, ports[index]), {
        env,
        stdio: 'ignore',
      })
      const exited = once(child, 'exit')
      stop = async () => {
        child.kill('SIGKILL')
        await exited
        rmSync(dir, { recursive: true })
      }
      site = gateway.site(`edge${index}`, `http://127.0.0.1:${ports[index]}`)
      await eventually(async () => (await site.send('/healthz').catch(() => undefined))?.status === 200)
    })
    afterAll(() => stop())

    test('a 401 arrives whole, and leads to the metadata', async () => {
      const { status, headers, json, code } = await site.send('/docs/a')
      expect([status, code, json.admission.audience]).toEqual([401, 'no_grant', site.url])
      const metadata = await send(/resource_metadata="([^"]+)"/.exec(headers['www-authenticate'])[1])
      expect(metadata.json.resource).toBe(`${site.url}/docs/a`)
      for (const long of ['a'.repeat(2000), '"'.repeat(2000)])
        expect((await site.send(`/docs/${long}`)).status).toBe(401)
    })

    test('a browser gets its refusal as a page', async () => {
      const { status, headers, text } = await site.send('/docs/a', { headers: { accept: 'text/html' } })
      expect([status, headers['content-type']]).toEqual([401, 'text/html; charset=utf-8'])
      expect(text).toMatch(/^<!doctype html>.*This page is not public.*<\/html>$/)
    })

    test('the origin learns the contract, and sees neither the token nor a forgery', async () => {
      const { id, token } = await site.contract()
      const forged = Object.fromEntries(FORGEABLE.map((name) => [name, 'forged']))
      const reply = await site.send('/docs/a%2Fb?reply-cache-control=max-age=60', { token, headers: forged })
      expect([reply.text, reply.headers['cache-control']]).toEqual(['ok', expect.stringContaining('private')])
      if (program !== 'traefik') expect(reply.headers.ratelimit).toContain('r=99')
      expect(seen()).toMatchObject({
        url: '/docs/a%2Fb?reply-cache-control=max-age=60',
        headers: { 'metegate-contract': id },
      })
      expect(seen().headers.authorization || undefined).toBeUndefined()

      const own = { 'metegate-authorization': `Bearer ${token}`, authorization: 'Basic b3JpZ2lu' }
      await site.send('/docs/a', { headers: own })
      expect(seen().headers.authorization).toBe('Basic b3JpZ2lu')
      await site.send('/healthz', { headers: forged })
      expect(JSON.stringify(origin.requests.slice(-3))).not.toMatch(/forged|mgt_|\{http\./)
    })

    test('a 429 stays a 429, and a repeated X-Request-Id saves no draw', async () => {
      const { token } = await site.contract(undefined, { limits: { rate: '1/h' } })
      const options = { token, headers: { 'x-request-id': 'the-same' } }
      expect((await site.send('/docs/a', options)).status).toBe(200)
      const { status, headers, json } = await site.send('/docs/a', options)
      expect([status, json.code, Number(headers['retry-after']) > 0]).toEqual([429, 'rate_limited', true])
      expect(headers['x-should-retry']).toBe('false')
    })

    test('what is judged is the request itself, whatever the client says of it', async () => {
      const { token } = await site.contract()
      const headers = { 'x-forwarded-uri': '/docs/a', 'x-forwarded-method': 'GET' }
      expect((await site.send('/admin', { token, headers })).json.code).toBe('out_of_scope')
      expect((await site.send('/docs/a', { token, headers, body: 'text' })).json.code).toBe('out_of_scope')
      expect((await site.send('/docs/..%2fadmin', { token })).status).toBeGreaterThanOrEqual(400)
      expect((await site.send('/.metegate/check', { token, headers })).status).toBeGreaterThanOrEqual(400)
    })

    test('a preflight without a contract is answered, and never reaches the origin', async () => {
      const asking = { 'access-control-request-method': 'PUT', 'access-control-request-headers': 'authorization' }
      const headers = { origin: 'https://app.example', ...asking, 'x-http-method-override': 'DELETE' }
      const reply = await site.send('/docs/asked', { method: 'OPTIONS', headers })
      expect(seen().url).not.toBe('/docs/asked')
      expect(reply.status).toBe(204)
      expect(reply.headers).toMatchObject({
        'access-control-allow-origin': '*',
        'access-control-allow-methods': 'PUT',
        'access-control-allow-headers': 'authorization',
      })
    })

    test('a WebSocket handshake is a write', async () => {
      const connect = ({ token }) =>
        new WebSocket(`ws://127.0.0.1:${ports[index]}/docs/live`, { headers: { authorization: `Bearer ${token}` } })
      expect((await once(connect(await site.contract()), 'error'))[0].message).toContain('403')
      const socket = connect(await site.contract(undefined, { actions: ['write'] }))
      await once(socket, 'open')
      socket.terminate()
    })

    if (recipe === 'nginx-check.conf')
      test('an internal redirect is one draw', async () => {
        const { id, token } = await site.contract()
        expect((await site.send('/docs/missing', { token })).text).toBe('ok')
        expect(await gateway.ledger({ grant: id, event: 'draw' })).toHaveLength(1)
      })
  })
}

test("Envoy's way of asking is read, and no other", async () => {
  const site = gateway.site('envoy')
  const { id, token } = await site.contract()
  expect((await site.send('/.metegate/check/docs/a?b', { token })).headers).toMatchObject({
    'metegate-contract': id,
    'metegate-purpose': '',
    'x-envoy-auth-headers-to-remove': 'metegate-authorization,authorization',
  })
  const headers = { 'x-forwarded-uri': '/docs/a', 'x-forwarded-method': 'GET' }
  expect((await site.send('/.metegate/check/admin', { token, headers })).code).toBe('out_of_scope')
  expect((await site.send('/.metegate/check/docs/a', { token, headers, method: 'PUT' })).code).toBe('out_of_scope')
})

test('a rule for visitors sees the Connection header that the edge took out of a handshake', async () => {
  const check = (headers) => gateway.site('open').send('/.metegate/check/docs/live', { headers })
  expect((await check({})).status).toBe(200)
  expect((await check({ 'sec-websocket-key': 'dGhlIHNhbXBsZSBub25jZQ==' })).code).toBe('no_grant')
})

test('one request id is good for no more checks than nginx can make, and the check has one path', async () => {
  const site = gateway.site('edge0')
  const { id, token } = await site.contract()
  const headers = { 'x-forwarded-uri': '/docs/a', 'x-forwarded-method': 'GET', 'x-request-id': 'the-same' }
  for (let asked = 0; asked < 12; asked++) await site.send('/.metegate/check', { token, headers })
  expect(await gateway.ledger({ grant: id, event: 'draw' })).toHaveLength(2)
  // nginx reads this as the token endpoint, and passes it on as it was written.
  expect((await site.send('/.metegate/check/..%2ftoken', { token, headers })).code).toBe('invalid_request')
})

test('only a trusted proxy may ask the check', async () => {
  expect((await gateway.site('envoy').send('/.metegate/check/healthz', { localAddress: '127.0.0.2' })).code).toBe(
    'forbidden',
  )
})

test("the recipes' config is valid", () => {
  expect(loadConfig(`${EXAMPLES}metegate.yaml`).sites.get('docs').forward_auth).toBe('nginx')
})
