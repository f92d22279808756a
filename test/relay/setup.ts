// A gateway with one API, whose origin each test scripts for a path of its own.
import { once } from 'node:events'
import http from 'node:http'
import net from 'node:net'
import { startGateway } from '../support/gateway.js'
import { eventually, open, startOrigin } from '../support/http.js'

const PROFILES = `
profiles:
  any:
    allow:
      read: { apis: [web] }
      write: { class: write, apis: [web] }
  single: { limits: { in_flight: 1 }, allow: { read: { apis: [web] }, write: { class: write, apis: [web] } } }
  sized: { limits: { bytes: 200KB }, allow: { read: { apis: [web] }, write: { class: write, apis: [web] } } }
  ruled: { allow: { write: { class: write, apis: [web], when: "args.amount <= 100" } } }
  posting: { allow: { write: { class: write, apis: [web], methods: [POST] } } }
`

export async function startRig(more = '') {
  const scripts = new Map()
  const origin = await startOrigin((req, res) => {
    req.on('error', () => undefined)
    const script = scripts.get(req.url.split('?')[0])
    if (script) script(req, res)
    else req.resume().on('end', () => res.end(req.url))
  })
  origin.server.requestTimeout = 0
  const gateway = await startGateway(`${more}\napis: { web: { url: "${origin.url}" } }${PROFILES}`)
  const url = (path) => `${gateway.url}/api/web${path}`

  return {
    origin,
    gateway,
    url,
    /** Gives a new path, which `script` answers. */
    serve(script) {
      const path = `/${scripts.size}`
      scripts.set(path, script)
      return path
    },
    /** A new path, and a promise of the origin's side of the first request for it. */
    expectCall() {
      let path
      const called = new Promise<{ req: http.IncomingMessage; res: http.ServerResponse }>((resolve) => {
        path = this.serve((req, res) => resolve({ req, res }))
      })
      return { path, called }
    },
    send: ({ token }, path, options?) => gateway.send(`/api/web${path}`, { token, ...options }),
    open: ({ token }, path, options?) => open(url(path), { token, ...options }),
    /** A POST whose body the test writes. */
    upload({ token }, path, headers) {
      const options = { method: 'POST', agent: false, headers: { authorization: `Bearer ${token}`, ...headers } }
      const request = http.request(url(path), options).on('error', () => undefined)
      return { request, response: new Promise<http.IncomingMessage>((resolve) => request.on('response', resolve)) }
    },
    async connect() {
      const socket = net.connect(Number(new URL(gateway.url).port), '127.0.0.1').on('error', () => undefined)
      await once(socket, 'connect')
      return socket
    },
    settles: (grant, count = 1) =>
      eventually(async () => {
        const entries = await gateway.ledger({ grant: grant.id, event: 'settle' })
        return entries.length >= count && entries
      }),
    async close() {
      await gateway.close()
      origin.close()
    },
  }
}

export function rawHead({ token }, path, lines = [], method = 'GET') {
  return [
    `${method} /api/web${path} HTTP/1.1`,
    'Host: gateway',
    `Authorization: Bearer ${token}`,
    ...lines,
    '',
    '',
  ].join('\r\n')
}

export async function textOf(stream) {
  return Buffer.concat(await stream.toArray()).toString()
}

/** Unlike `once`, it does not reject when the stream ends in an error. */
export function closed(stream) {
  return new Promise((resolve) => (stream.closed ? resolve(undefined) : stream.once('close', resolve)))
}
