// Each limit of size or depth that a client or an origin can reach, on one gateway with a cap on its memory.
import { once } from 'node:events'
import { existsSync, readFileSync } from 'node:fs'
import { Agent, request } from 'node:http'
import { afterAll, beforeAll, expect, test } from 'vitest'
import { exchangeForm, ISSUER, newKey, startSites } from '../doors/site/support.js'
import { eventually, send } from '../support/http.js'
import { startGenerousOrigin } from './origin.js'

const [KIB, MIB] = [2 ** 10, 2 ** 20]
const HEAP_MIB = 512
const RESIDENT_MIB = 1024
/** Generous, for a loaded machine. Alone, a refusal takes under a second. */
const REFUSED_WITHIN_MS = 10_000

/** Asks to be kept alive, as clients do, yet reuses nothing: a refused upload may still be going out on a connection. */
class SingleUse extends Agent {
  createConnection(options, connected) {
    return super.createConnection(options, connected).on('error', () => undefined)
  }

  keepSocketAlive() {
    return false
  }
}

const agent = new SingleUse({ keepAlive: true })
/** Node's client takes less than the gateway passes on. */
const client = { agent, maxHeaderSize: MIB }
let origin
let gateway
let job
let contract
let remoteKey

beforeAll(async () => {
  origin = await startGenerousOrigin()
  remoteKey = await newKey('remote')
  origin.keys = [remoteKey.jwk]
  const each = (name, sizes, make) => Object.fromEntries(sizes.map((size) => [name + size, make(size)]))
  const server = (thing) => (size) => ({ url: `${origin.url}/${thing}/${size}`, read: ['*'] })
  const oauth = (size) => ({ token_url: `${origin.url}/token/${size}`, client_id: 'id', client_secret: 'the-secret' })
  const engine = (size) => ({ engine: `${origin.url}/decision/${size}` })
  const keyed = each('keys', [500 * KIB, 1024 * MIB], (size) => ({
    issuer: `${ISSUER}/${size}`,
    jwks: `${origin.url}/keys/${size}`,
  }))
  const offers = ['lab', ...Object.keys(keyed)].map((issuer) => ({
    profile: 'member',
    issuer,
    approve: { policy: 'true' },
  }))
  const ruled = { class: 'write', when: '!has(args.forbidden)' }
  const config = {
    // A row that takes a second must not have the next one shed.
    overload: { lag: '1h' },
    approval_wait: '0s',
    apis: {
      shop: { url: `http://localhost:${origin.port}`, headers: { 'x-key': 'the-real-key' } },
      ...each('oauth', [60 * KIB, 1024 * MIB], (size) => ({
        url: `http://localhost:${origin.port}/${size}`,
        oauth: oauth(size),
      })),
    },
    tools: {
      desk: { url: `${origin.url}/pages/1`, write: ['echo'] },
      ...each('pages', [900, 1e9], server('pages')),
      ...each('schema', [10_000, 2e7], server('schema')),
      ...each('tools', [10_000, 2e7], server('tools')),
    },
    egress: { hosts: { [origin.host]: { private: true, interval: '0s' } } },
    issuers: keyed,
    sites: {
      docs: { origin: origin.url, offers },
      checked: { url: 'https://docs.example.com', forward_auth: 'caddy', open: [{ paths: ['/'] }] },
    },
    profiles: {
      job: {
        allow: {
          asked: { class: 'write', apis: ['shop/asked'], approve: { quorum: 1 } },
          ...each('judged', [1000 * KIB, 1024 * MIB], (size) => ({
            apis: [`shop/judged/${size}`],
            approve: engine(size),
          })),
          priced: { class: 'write', apis: ['shop/priced'], cost: { usd: 'args.amount' } },
          write: { ...ruled, apis: ['shop'], tools: ['desk.*'] },
          read: { apis: ['shop', `oauth${60 * KIB}`, `oauth${1024 * MIB}`], tools: ['*'], urls: [origin.url] },
        },
      },
      member: { allow: { write: { ...ruled, paths: ['/'] }, read: { paths: ['/'] } } },
    },
  }
  gateway = await startSites(config, { env: { NODE_OPTIONS: `--max-old-space-size=${HEAP_MIB}` } })
  job = await gateway.issue('job')
  contract = await gateway.site('docs').contract(undefined, { actions: ['read', 'write'] })
})

afterAll(async () => {
  agent.destroy()
  origin.close()
  await gateway.close()
})

const asJob = (path, options?) => gateway.send(path, { ...client, token: job.token, ...options })
const asOperator = (path, options) => gateway.admin(path, { agent, ...options })
const atSite = (path, options) => gateway.site('docs').send(path, { ...client, token: contract.token, ...options })
const typed = (type, body) => ({ body, headers: { 'content-type': type } })
const asJson = (body) => typed('application/json', body)
const asForm = (body) => typed('application/x-www-form-urlencoded', body)
const proxyHeaders = (more) => ({ host: origin.host, 'proxy-authorization': `Bearer ${job.token}`, ...more })
const fetchPage = (path, more?) => asJob('/v1/fetch', { json: { url: origin.url + path, max_length: 10, ...more } })
const message = (method, params) => `{"jsonrpc":"2.0","id":1,"method":"${method}","params":${params}}`
const mcp = (server, body, headers?) =>
  asJob(`/mcp/${server}`, { body, headers: { 'content-type': 'application/json', ...headers } })
const callTool = (args) => mcp('desk', message('tools/call', `{"name":"echo","arguments":${args}}`))
const delegate = (json, token = job.token) => asJob('/v1/grant/delegate', { json, token })
const exchange = (claims, ask?) => gateway.site('docs').exchange(claims, ask)
const postForm = (form) => atSite('/.metegate/token', asForm(String(new URLSearchParams(form))))

async function connect(headers?) {
  const asking = request(gateway.url, { method: 'CONNECT', path: origin.host, headers: proxyHeaders(headers) }).end()
  const [response, socket, head] = await once(asking, 'connect')
  const code = response.headers['metegate-refusal']
  const text = response.statusCode === 200 ? '' : Buffer.concat([head, ...(await socket.toArray())]).toString()
  return { status: response.statusCode, code, text, socket }
}

/** Each sends a GET for a path, with headers. */
const DOORS = {
  'an API': (path, headers) => asJob(`/api/shop${path}`, { headers }),
  'the proxy': (path, headers) =>
    send(gateway.url, { ...client, path: origin.url + path, headers: proxyHeaders(headers) }),
  'a tunnel': async (path, headers) => {
    const { socket } = await connect()
    return send(origin.url + path, { ...client, agent: undefined, createConnection: () => socket, headers })
  },
  'a site': (path, headers) => atSite(path, { headers }),
}
const check = (path, headers) =>
  gateway
    .site('checked')
    .send('/.metegate/check', { headers: { 'x-forwarded-method': 'GET', 'x-forwarded-uri': path, ...headers } })
const PORTS = {
  ...DOORS,
  'a check': check,
  CONNECT: (_, headers) => connect(headers).then(({ socket, ...reply }) => socket.destroy() && reply),
  MCP: (_, headers) => mcp('desk', message('ping', '{}'), headers),
  'the agent API': (_, headers) => asJob('/v1/grant', { headers }),
  'the admin port': (_, headers) => asOperator('/v1/me', { headers }),
}
/** Each sends JSON that a rule reads. An API's is read by the same code as a site's. */
const RULED = {
  MCP: callTool,
  'a site': (text) => atSite('/page', asJson(text)),
}

const x = (count) => 'x'.repeat(count)
const times = (count, make) => Array.from({ length: count }, (_, index) => make(index))
const spaced = (json, bytes) => JSON.stringify(json).padEnd(bytes)
const nested = (depth) => `{"a":${'['.repeat(depth)}${']'.repeat(depth)}}`
/** What is limited; the words that name the limit; a size just under it, and one far over it; what brings that size. */
const row = (what, words, under, over, attempt) => [what, words, under, over, attempt]
const at = (ways, what, words, under, over, attempt) =>
  Object.entries(ways).map(([name, way]) => row(`${what} at ${name}`, words, under, over, (size) => attempt(way, size)))

const LIMITS = [
  ...at(PORTS, 'the number of headers', '1000 headers', 990, 5000, (get, count) =>
    get('/', Object.fromEntries(times(count, (index) => [`h${index}`, '1']))),
  ),
  ...at(PORTS, 'the size of headers', '64 KiB', 63 * KIB, 4 * MIB, (get, size) => get('/', { 'x-long': x(size) })),
  ...at(DOORS, 'the size of a target', '64 KiB', 63 * KIB, 4 * MIB, (get, size) => get(`/a%20${x(size)}`)),
  ...at({ ...DOORS, 'a check': check }, 'the readings of a path', '64 ways', 50, 30_000, (get, depth) =>
    get(`/a%${'25'.repeat(depth)}41`),
  ),
  ...at({ ...DOORS, fetch: fetchPage }, "the size of an origin's headers", '64 KiB', 63 * KIB, 4 * MIB, (get, size) =>
    get(`/headers/${size}`),
  ),

  ...at(RULED, 'a body that a rule reads', '32 MiB', 32 * MIB - KIB, 96 * MIB, (post, size) =>
    post(`{"a":"${x(size)}"}`),
  ),
  ...at(RULED, 'the depth of JSON', '128 levels', 120, 200_000, (post, depth) => post(nested(depth))),
  ...at(RULED, 'the objects in JSON', '250000 objects', 249_000, 10 * MIB, (post, count) =>
    post(`{"a":[${'{},'.repeat(count)}0]}`),
  ),
  row('the arrays in JSON', '250000 objects and arrays', 120, 15 * MIB, (depth) => callTool(nested(depth))),
  row('the values in JSON', '1000000 keys and values', 990_000, 15 * MIB, (count) =>
    callTool(`{"a":[${'1,'.repeat(count)}0]}`),
  ),
  row('the keys in JSON', '1000000 keys and values', 495_000, 2 * MIB, (count) =>
    RULED['a site'](`{${times(count, (index) => `"k${index}":1`)}}`),
  ),
  row('the fields of a form', '100000 fields', 99_000, 6 * MIB, (count) =>
    asJob('/api/shop/items', asForm('a[]=&'.repeat(count))),
  ),
  row('the fields in a value of a form', '32 MiB', 15 * MIB, 48 * MIB, (count) =>
    asJob('/api/shop/items', asForm(`a=method;${'x;'.repeat(count)}`)),
  ),
  row('the digits of a cost', '30 digits', 30, 16 * MIB, (count) =>
    asJob('/api/shop/priced', asJson(`{"amount":${'9'.repeat(count)}}`)),
  ),
  row('the arguments of a call that needs approval', '1 MiB', MIB - KIB, 16 * MIB, async (size) => {
    const reply = await asJob('/api/shop/asked', { json: { a: x(size) } })
    return reply.code === 'approval_required' ? { status: 200, text: '' } : reply
  }),

  row('a body for the agent API', '1 MiB', MIB, 64 * MIB, (size) =>
    asJob('/v1/fetch', asJson(spaced({ url: origin.url }, size))),
  ),
  row('a body for the admin API', '1 MiB', MIB, 64 * MIB, (size) =>
    asOperator('/v1/grants', asJson(spaced({ profile: 'job', agent: 'a', task: 't' }, size))),
  ),
  row('a delegation', '64 KiB', 64 * KIB, 64 * MIB, (size) => asJob('/v1/grant/delegate', asJson(spaced({}, size)))),
  row("an agent's name", '200 characters', 200, 60_000, (size) => delegate({ agent: x(size) })),
  row('a purpose', '2000 characters', 2000, 60_000, (size) => delegate({ purpose: x(size) })),
  row('a pattern', '2048 characters', 2040, 60_000, (size) =>
    delegate({ allow: { read: { apis: [`shop/${x(size)}`] } } }),
  ),
  row('a rule', '4096 characters', 4080, 60_000, (size) =>
    delegate({ allow: { write: { when: `args.a == '${x(size)}'` } } }),
  ),
  row('the depth of a rule', '100 levels', 95, 2000, (depth) =>
    delegate({ allow: { write: { when: `${'['.repeat(depth)}${']'.repeat(depth)} != []` } } }),
  ),
  row('a duration', '3650', 3650, 1e9, (days) => delegate({ ttl: `${days}d` })),
  row('the depth of delegation', 'depth of 8', 8, 100, async (depth) => {
    let reply: Untyped = { json: job }
    for (let level = 0; level < depth && reply.code === undefined; level++) reply = await delegate({}, reply.json.token)
    return reply
  }),
  row("an OAuth endpoint's reply", '64 KiB', 60 * KIB, 1024 * MIB, (size) => asJob(`/api/oauth${size}/items`)),

  row('a URL to fetch', '8192 characters', 8100, 500_000, (size) => fetchPage(`/${x(size)}`)),
  row('a page to fetch', '8 MiB', 8 * MIB, 1024 * MIB, (size) => fetchPage(`/bytes/${size}`)),
  row('a page once unpacked', '32 MiB', 31 * MIB, 4096 * MIB, (size) => fetchPage(`/packed/${size}`)),
  row('redirects', '10 times', 10, 1e9, (count) => fetchPage(`/hops/${count}`)),
  row('the depth of a page', '10,000 levels', 9900, 1_500_000, (depth) => fetchPage(`/nested/${depth}`)),
  // Well under the limit, since a conversion also has only ten seconds.
  row('the elements of a page', '100,000 elements', 20_000, 1_000_000, (count) => fetchPage(`/paragraphs/${count}`)),

  row('a batch', '100 messages', 100, 100_000, (count) =>
    mcp('desk', `[${times(count, (id) => `{"jsonrpc":"2.0","id":${id},"method":"ping"}`)}]`),
  ),
  row("a client's greeting", '16 KiB', 15 * KIB, 16 * MIB, (size) =>
    mcp('desk', message('initialize', `{"protocolVersion":"2025-06-18","clientInfo":{"name":"${x(size)}"}}`)),
  ),
  row("a server's message", '64 MiB', 63 * MIB, 1024 * MIB, (size) => callTool(`{"bytes":${size}}`)),
  row("the pages of a server's list", '1000 pages', 900, 1e9, (count) =>
    mcp(`pages${count}`, message('tools/list', '{}')),
  ),
  row("an entry of a server's list", '250000 objects', 10_000, 2e7, (count) =>
    mcp(`schema${count}`, message('tools/list', '{}')),
  ),
  row("the entries of a server's list", '100000 members', 10_000, 2e7, (count) =>
    mcp(`tools${count}`, message('tools/list', '{}')),
  ),

  row('a form for the token endpoint', '64 KiB', 63 * KIB, 64 * MIB, async (size) =>
    postForm({ ...exchangeForm(await gateway.site('docs').jwt()), client_id: x(size) }),
  ),
  row('the entries of an ask', '8 items', 8, 1000, async (count) =>
    postForm({
      ...exchangeForm(await gateway.site('docs').jwt()),
      authorization_details: JSON.stringify(Array(count).fill({ type: 'admission' })),
    }),
  ),
  row('the locations of an ask', '32 items', 32, 3000, (count) =>
    exchange({}, { locations: times(count, (index) => `/${index}`) }),
  ),
  row('a location', '2048 characters', 2040, 60_000, (size) => exchange({}, { locations: [`/${x(size)}`] })),
  row('the purpose of an ask', '1000 characters', 1000, 60_000, (size) => exchange({}, { purpose: x(size) })),
  row("a workload's name", '256 characters', 256, 40_000, (size) => exchange({ job_id: x(size) })),
  row("an issuer's keys", '512 KiB', 500 * KIB, 1024 * MIB, async (size) => {
    const reply = await postForm(
      exchangeForm(await remoteKey.sign({ iss: `${ISSUER}/${size}`, aud: gateway.sites.docs, sub: 'a' })),
    )
    return logged(reply)
  }),
  row("a policy engine's answer", 'limit of 1 MiB', 1000 * KIB, 1024 * MIB, async (size) =>
    logged(await asJob(`/api/shop/judged/${size}`)),
  ),
]

/** A fault of the operator's own servers is named in the log, and not to the client. */
function logged(reply) {
  return { ...reply, logged: true }
}

const isRefusal = ({ status, code, text }) =>
  status >= 400 || code !== undefined || /"isError":true|"error":\{/.test(text.slice(0, 2000) + text.slice(-2000))
const brief = ({ status, text }) => `${status} ${text.slice(0, 500)}`

test.each(LIMITS)('%s: %s', async (_, words, under, over, attempt) => {
  const passed = await attempt(under)
  expect(isRefusal(passed), brief(passed)).toBe(false)

  const started = performance.now()
  const refused = await attempt(over)
  expect(performance.now() - started).toBeLessThan(REFUSED_WITHIN_MS)
  expect(isRefusal(refused), brief(refused)).toBe(true)
  expect(refused.text.length).toBeLessThan(16 * KIB)
  if (refused.logged) await eventually(() => gateway.log.includes(words))
  else expect(refused.text).toContain(words)
  await expectServing()
})

test.each(Object.entries(RULED))('JSON within the limits fills the room of %s before the heap', async (_, post) => {
  const text = `{"hold":[${'{},'.repeat(240_000)}0]}`
  const replies = times(40, () => post(text))
  const refused = await Promise.race(replies)
  expect(refused.text).toContain('256 MiB')
  origin.release()
  for (const reply of await Promise.all(replies)) expect(reply.text).toMatch(/^ok$|"content"|256 MiB/)
  origin.hold()
  await expectServing()
})

async function expectServing() {
  await eventually(async () => (await asJob('/api/shop/items')).text === 'ok')
  const file = `/proc/${gateway.process.pid}/status`
  if (!existsSync(file)) return
  const peakMib = Number(/VmHWM:\s*(\d+)/.exec(readFileSync(file, 'utf8'))[1]) / KIB
  expect(peakMib).toBeLessThan(RESIDENT_MIB)
}
