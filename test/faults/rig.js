// Load that names each request, an origin that counts for itself, and the audit of the two against the ledger.

import { once } from 'node:events'
import http from 'node:http'
import net from 'node:net'
import { setTimeout } from 'node:timers/promises'
import { expect, onTestFinished } from 'vitest'
import { eventually, open, portOf, send, startOrigin } from '../support/http.js'
import { FULL_LOAD } from '../support/load.js'

/** At full load each fault strikes several times, and more clients send without a pause. */
export const ROUNDS = FULL_LOAD ? 5 : 1
export const TIMEOUT = { timeout: FULL_LOAD ? 900_000 : 180_000 }
const CLIENTS = FULL_LOAD ? 48 : 12
const REPLIES_BETWEEN_FAULTS = FULL_LOAD ? 100 : 20
/** Without a pause after each reply, the clients would take every core for as long as a test waits for a lease. */
const CLIENT_PAUSE_MS = FULL_LOAD ? 0 : 40

/** Answers /hold with a reply that stays open, and /slow after a while; `peak` is the most /slow at once. */
export async function countingOrigin() {
  let running = 0
  const origin = await startOrigin(async (req, res) => {
    if (req.url.startsWith('/hold')) return res.write('open')
    if (req.url.startsWith('/slow')) {
      origin.peak = Math.max(origin.peak, ++running)
      await setTimeout(15)
      running--
    }
    res.end('ok')
  })
  return Object.assign(origin, { peak: 0 })
}

export function configFor(origin, more) {
  const allow = { all: { apis: ['shop'] } }
  return {
    apis: { shop: { url: origin.url } },
    profiles: {
      ample: { limits: { calls: 1e9, in_flight: 500 }, pool: { per: '3650d', calls: 1e9, in_flight: 500 }, allow },
      hundred: { limits: { calls: 100 }, allow },
      pooled: { pool: { per: '2s', calls: 25 }, allow },
      narrow: { limits: { in_flight: 4 }, allow },
    },
    ...more,
  }
}

let named = 0

/** A path that no other request has. */
export function pathFor(grant, kind = 'work') {
  return `/api/shop/${kind}/${grant.id}/${++named}`
}

/** An open stream; `ended` gives the time at which it was cut. */
export async function hold(node, grant) {
  const response = await open(node.url + pathFor(grant, 'hold'), { token: grant.token })
  expect(response.statusCode).toBe(200)
  onTestFinished(() => response.destroy())
  const ended = new Promise((resolve) => response.resume().on('error', () => resolve(performance.now())))
  return { response, ended }
}

/** Clients that each keep one request going at one node, whatever happens to it. */
export class Load {
  /** `{ node, path, startedAt, endedAt, status, code }`, with no status if the connection broke. */
  replies = []
  #agent = new http.Agent({ keepAlive: true })
  #stopped = false

  constructor(nodes, grants, kind) {
    this.clients = Array.from({ length: CLIENTS }, (_, index) => this.#run(nodes[index % nodes.length], grants, kind))
    onTestFinished(() => this.stop())
  }

  /** Resolves once each of these nodes has admitted some requests that began after now. */
  async served(nodes, count = REPLIES_BETWEEN_FAULTS) {
    const since = performance.now()
    const at = (node) => this.since(since).filter((reply) => reply.node === node && reply.status === 200)
    await eventually(() => nodes.every((node) => at(node).length >= count), 90_000)
  }

  /** Resolves once each of these nodes has given this refusal to a request that began after now. */
  async refused(nodes, code) {
    const since = performance.now()
    await eventually(() => nodes.every((node) => this.since(since).some((r) => r.node === node && r.code === code)))
  }

  since(time) {
    const older = this.replies.findLastIndex(({ endedAt }) => endedAt <= time)
    return this.replies.slice(older + 1).filter(({ startedAt }) => startedAt > time)
  }

  async stop() {
    this.#stopped = true
    await Promise.all(this.clients)
    this.#agent.destroy()
  }

  async #run(node, grants, kind) {
    while (!this.#stopped) {
      const grant = grants[named % grants.length]
      const request = { node, path: pathFor(grant, kind), startedAt: performance.now() }
      const options = { token: grant.token, agent: this.#agent }
      const { status, code } = await send(node.url + request.path, options).catch(() => ({
        status: undefined,
        code: undefined,
      }))
      this.replies.push({ ...request, endedAt: performance.now(), status, code })
      if (status !== 200) await setTimeout(Math.max(10, CLIENT_PAUSE_MS))
      else if (CLIENT_PAUSE_MS > 0 && kind !== 'slow') await setTimeout(CLIENT_PAUSE_MS)
    }
  }
}

/** In these trees nothing passed unrecorded or was drawn twice, no spend came back, every slot did, and the ledger verifies. */
export async function audit(node, origin, grants) {
  const settles = []
  for (const { id } of grants) {
    const entries = await eventually(async () => {
      const all = await node.ledger({ root: id })
      const count = (event) => all.filter((entry) => entry.event === event).length
      return count('settle') >= count('draw') && all
    })
    const of = (event) => entries.filter((entry) => entry.event === event)
    const tree = of('issue').map(({ grant }) => grant)
    const nameOf = (path) => path.split('/').at(-1)
    const seen = origin.requests.flatMap(({ url }) => (tree.includes(url.split('/')[2]) ? nameOf(url) : []))
    const drawn = of('draw').map(({ target }) => nameOf(target))
    const spent = new Set(of('settle').flatMap(({ outcome, target }) => (outcome === 'not_sent' ? [] : nameOf(target))))
    expect(seen.length).toBeGreaterThan(0)
    expect(new Set(seen).size).toBe(seen.length)
    expect(new Set(drawn).size).toBe(drawn.length)
    expect(seen.filter((name) => !spent.has(name))).toEqual([])
    const ids = (list, field) => list.map((entry) => entry[field]).sort()
    expect(ids(of('settle'), 'draw')).toEqual(ids(of('draw'), 'id'))
    const { limits } = await node.budget(id)
    expect(limits.used.calls).toBe(spent.size)
    expect(limits.in_flight.remaining).toBe(limits.in_flight.limit)
    settles.push(...of('settle'))
  }
  expect(await node.verify()).toMatchObject({ ok: true, checkpointed: true })
  return settles
}

/** A wire between nodes and PostgreSQL that a test can cut, silence or plug into another server. */
export class Wire {
  /** @type {number} */
  port
  /** @type {net.Server} */
  server
  links = new Set()
  down = false
  /** Sees each chunk on its way to the server, and gives true if it has dealt with it. */
  tap = undefined

  static async to(port) {
    const wire = Object.assign(new Wire(), { port })
    wire.server = net.createServer({ noDelay: true }, (client) => wire.#link(client))
    await once(wire.server.listen(0, '127.0.0.1'), 'listening')
    return wire
  }

  /** The URL of a database, by way of the wire. */
  through(url) {
    return Object.assign(new URL(url), { port: portOf(this.server) }).href
  }

  cutAll() {
    for (const link of this.links) link.cut()
  }

  close() {
    this.cutAll()
    this.server.close()
  }

  #link(client) {
    if (this.down) return client.destroy()
    const server = net.connect({ host: '127.0.0.1', port: this.port, noDelay: true })
    const cut = () => {
      this.links.delete(link)
      client.destroy()
      server.end()
    }
    const link = { server, cut, silent: false, listens: false }
    this.links.add(link)
    for (const socket of [client, server]) socket.on('error', cut).on('close', cut)
    server.on('data', (chunk) => link.silent || client.write(chunk))
    client.on('data', (chunk) => {
      link.node ??= /application_name\0node(\d)/.exec(chunk.toString('latin1'))?.[1] ?? 'unnamed'
      link.listens ||= chunk.includes('LISTEN metegate\0')
      if (!this.tap?.(chunk, link)) server.write(chunk)
    })
  }
}
