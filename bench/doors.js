// What the suites that go wide share: a gateway with all three doors open on one origin, and the config's usual parts.
import { startSites } from '../test/doors/site/support.js'
import { send } from '../test/support/http.js'
import { expectReply, LOAD_CORE } from './harness.js'

/** Limits that are counted but never reached. */
export const LIMITS = { calls: 1e9, writes: 1e9, bytes: 1e15, in_flight: 20_000 }
export const UNPACED = { private: true, interval: '0s', concurrency: 20_000 }
export const LOOPBACK_NAMES = { NODE_OPTIONS: `--import=${new URL('./peers/loopback-names.js', import.meta.url)}` }
export const ECHO = [...LOAD_CORE, process.execPath, `${import.meta.dirname}/peers/mcp-echo.js`]
export const MCP_HEADERS = { 'content-type': 'application/json', accept: 'application/json, text/event-stream' }
export const MODERN = '2026-07-28'
export const ENVELOPE = {
  'io.modelcontextprotocol/protocolVersion': MODERN,
  'io.modelcontextprotocol/clientCapabilities': {},
}

export function shopAt(origin) {
  return { shop: { url: origin.url, headers: { 'x-api-key': 'the-real-key' } } }
}

/** The profile `job` reaches the API `shop`, the web and the tools of `echo`; the site is `docs`. */
export function startDoors(bench, origin) {
  const reads = { shop: { apis: ['shop'] }, web: { urls: ['*'] }, echo: { tools: ['echo.*'] } }
  const pages = { paths: ['/'] }
  const writing = { class: 'write', calls: 1e9, ttl: '1h' }
  const allow = { ...reads, order: { ...reads.shop, ...writing }, post: { ...reads.web, ...writing } }
  const config = {
    apis: shopAt(origin),
    tools: { echo: { command: ECHO, read: ['echo'], shared: true } },
    // By name, since the proxy takes the origin's address for the API's.
    egress: { hosts: { 'web.bench.test': UNPACED } },
    sites: {
      docs: { origin: origin.url, offers: [{ profile: 'reader', issuer: 'lab', approve: { policy: 'true' } }] },
    },
    profiles: {
      job: { limits: LIMITS, allow },
      reader: { limits: LIMITS, allow: { docs: pages, form: { ...pages, ...writing } } },
    },
  }
  return startSites(config, { env: LOOPBACK_NAMES, start: (...given) => bench.gateway(...given) })
}

/**
 * The three ways to GET from the origin, by name. A request goes to `url`, and its target is `prefix` and a path.
 * The site's token lives five minutes.
 */
export async function waysThrough(gateway, origin) {
  const bearer = ({ token }) => `Bearer ${token}`
  const job = bearer(await gateway.issue('job'))
  const contract = bearer(await gateway.site('docs').contract(undefined, { actions: ['read', 'write'] }))
  const web = `web.bench.test:${origin.port}`
  return {
    'tools door, HTTP API': { url: gateway.url, prefix: '/api/shop', headers: { Authorization: job } },
    'egress door': { url: gateway.url, prefix: `http://${web}`, headers: { Host: web, 'Proxy-Authorization': job } },
    'site door': { url: gateway.sites.docs, prefix: '', headers: { Authorization: contract } },
  }
}

/** The headers and the body of one request of the stateless protocol. */
export function mcpRequest(token, method, params = {}) {
  const mirrored = {
    'mcp-protocol-version': MODERN,
    'mcp-method': method,
    ...(params.name && { 'mcp-name': params.name }),
  }
  return {
    headers: { ...MCP_HEADERS, ...mirrored, authorization: `Bearer ${token}` },
    body: JSON.stringify({ jsonrpc: '2.0', id: 1, method, params: { ...params, _meta: ENVELOPE } }),
  }
}

export async function callEcho(bench, gateway, token, tool = 'echo') {
  const request = mcpRequest(token, 'tools/call', { name: `echo__${tool}`, arguments: { text: 'hello', bytes: 0 } })
  expectReply(await gateway.send('/mcp', { ...request, agent: bench.agent }), 200, '"hello"')
}

/** One request through the forward proxy. */
export function proxied(bench, gateway, token, url) {
  const headers = { host: new URL(url).host, 'proxy-authorization': `Bearer ${token}` }
  return send(gateway.url, { path: url, headers, agent: bench.agent })
}

/** An article of about `bytes`, with the navigation, links, lists and tables of a real page. */
export function article(bytes) {
  const section = (index) => `<h2>Part ${index}</h2>
    <p>A budget holds only if <a href="/notes/${index}">something in the path</a> of each request counts it, and
    refuses the one that would go past the end. This paragraph, number ${index}, says so <em>at some length</em>.</p>
    <ul><li>One thing to note</li><li>Another, with <code>some code</code> in it</li></ul>
    <table><tr><th>Name</th><th>Value</th></tr><tr><td>part</td><td>${index}</td></tr></table>`
  const sections = Array.from({ length: Math.ceil(bytes / section(100).length) }, (_, index) => section(index))
  return `<!doctype html><html><head><title>Budgets</title></head><body>
    <nav><a href="/">Home</a> <a href="/about">About</a></nav><article>${sections.join('')}</article></body></html>`
}
