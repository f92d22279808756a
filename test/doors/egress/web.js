// A small web on loopback, and a gateway in front of it.

import { once } from 'node:events'
import { rmSync, writeFileSync } from 'node:fs'
import http from 'node:http'
import https from 'node:https'
import { join } from 'node:path'
import { CertificateAuthority, createAuthority } from '#metegate/proxy/certificate-authority'
import { scratchDir, startGateway } from '../../support/gateway.js'
import { eventually, open, portOf, send } from '../../support/http.js'

export const CONTACT = 'https://example.com/bot'
export const PROFILES = {
  web: { allow: { read: { urls: ['*'] }, write: { class: 'write', urls: ['*'] } } },
}

export function page(title, links = 40) {
  const anchors = Array.from({ length: links }, (_, index) => `<a href="/p/${index}">Link ${index}</a>`)
  return `<!doctype html><title>${title}</title><h1>${title}</h1><p>Some words about it.</p>${anchors.join('')}`
}

export function html(res, body, headers = {}, status = 200) {
  res.writeHead(status, { 'content-type': 'text/html; charset=utf-8', ...headers }).end(body)
}

/** An origin whose `handle` and `robots` a test replaces. `pages` are its requests other than for robots.txt. */
async function startSite(certificate) {
  const site = {
    requests: [],
    handle: (req, res) => req.resume().on('end', () => res.end(`ok ${req.url}`)),
    robots: (_req, res) => res.writeHead(404).end(),
    get pages() {
      return site.requests.filter(({ url }) => url !== '/robots.txt')
    },
    get robotsFetches() {
      return site.requests.length - site.pages.length
    },
  }
  const listener = (req, res) => {
    site.requests.push({ method: req.method, url: req.url, headers: req.headers, time: performance.now() })
    if (req.url === '/robots.txt') site.robots(req, res)
    else site.handle(req, res)
  }
  const server = certificate ? https.createServer(certificate, listener) : http.createServer(listener)
  server.keepAliveTimeout = 120_000
  await once(server.listen({ host: '127.0.0.1', port: 0, backlog: 4096 }), 'listening')
  return Object.assign(site, { server, port: portOf(server) })
}

/**
 * `hosts` maps a name to its entry under `egress.hosts`, and each gets an origin of its own in `sites`.
 * Beside the entry's keys, `tls` is `true` or `'untrusted'`, and `name` is a host name that leads to loopback.
 */
export async function startWeb(
  hosts,
  /** @type {Untyped} */ { store = 'sqlite', nodes = 1, config = {}, egress = {} } = {},
) {
  const dir = scratchDir()
  const [trusted, untrusted] = [await createAuthority(Date.now()), await createAuthority(Date.now())]
  const originCa = join(dir, 'origin-ca.pem')
  writeFileSync(originCa, trusted.cert)
  const sites = {}
  const entries = {}
  for (const [key, { tls, name = '127.0.0.1', unnamed, ...entry }] of Object.entries(hosts)) {
    const site = await startSite(
      tls && (await new CertificateAuthority(tls === true ? trusted : untrusted, Date.now).issue(name)),
    )
    site.host = `${name}:${site.port}`
    site.url = `${tls ? 'https' : 'http'}://${site.host}`
    sites[key] = site
    if (!unnamed) entries[site.host] = { private: true, interval: '0s', ...entry }
  }
  const more = typeof config === 'function' ? config(sites) : config
  const whole = {
    ...more,
    egress: { contact: CONTACT, ...egress, hosts: { ...entries, ...egress.hosts } },
    profiles: { ...PROFILES, ...more.profiles },
  }
  const gateways = []
  for (let node = 0; node < nodes; node++) {
    gateways.push(await startGateway(whole, { store, join: gateways[0], env: { NODE_EXTRA_CA_CERTS: originCa } }))
  }
  const [gateway] = gateways
  let agents = 0

  /** A new grant, on a task of its own unless told, that talks to the nodes in turn. */
  async function agent(profile = 'web', holder = {}) {
    const node = gateways[agents++ % nodes]
    const { id, token } = await gateway.issue(profile, { task: `task-${agents}`, ...holder })
    const through = (url, options) => ({
      ...options,
      path: url,
      headers: { 'proxy-authorization': `Bearer ${token}`, ...options?.headers },
    })
    return {
      id,
      token,
      proxyUrl: node.url.replace('//', `//agent:${token}@`),
      get: (url, options) => send(node.url, through(url, options)),
      open: (url, options) => open(node.url, through(url, options)),
    }
  }

  async function close() {
    for (const { server } of Object.values(sites)) {
      server.closeAllConnections()
      server.close()
    }
    await Promise.all(gateways.map((each) => each.close()))
    rmSync(dir, { recursive: true, force: true })
  }

  const host = (site) => gateway.succeed(`/v1/hosts/${site.host}`)
  /** Waits until `count` requests are at the door for `site`, and have had time to join a fetch or a queue. */
  async function gathered(site, count) {
    const onEachNode = () => Promise.all(gateways.map((node) => node.succeed(`/v1/hosts/${site.host}`)))
    await eventually(async () => (await onEachNode()).reduce((sum, view) => sum + view.under_way, 0) === count)
    // What is left of their way is a look into the cache, and each of these takes a commit.
    for (const _ of range(4))
      await Promise.all(
        gateways.map((node) => node.succeed('/v1/grants', { json: { profile: 'web', agent: 'a', task: 't' } })),
      )
  }
  return { sites, gateway, gateways, agent, host, gathered, close, dir, originCa, ca: join(gateway.state, 'ca.pem') }
}

/** Resolves with the response to the next page request, for the test to answer when it likes. */
export function nextRequest(site) {
  return new Promise((resolve) => {
    const usual = site.handle
    site.handle = (_req, res) => {
      site.handle = usual
      resolve(res)
    }
  })
}

export function gapsBetween(requests) {
  return requests.slice(1).map(({ time }, index) => time - requests[index].time)
}

export const range = (length) => Array.from({ length }, (_, index) => index)
