import { once } from 'node:events'
import { createServer, type IncomingMessage, type Server, ServerResponse } from 'node:http'
import type { Socket } from 'node:net'
import type { Logger } from 'pino'
import type { Certificate } from '../../config/sections/tls.js'
import type { Endpoint } from '../../config/values.js'
import { Refusal } from '../../grants/refusal.js'
import { refusalForFault } from '../../store/faults.js'
import { MemoryBudget, PortRequest, READ_AHEAD_ROOM_BYTES } from './memory-budget.js'
import { MAX_HEADER_BYTES, refuseUnreadable } from './parse-errors.js'
import { closeIfAbandoned } from './read-ahead.js'
import { sendRefusal } from './refusal-response.js'
import { RequestScheduler } from './scheduler.js'
import { terminateTls } from './tls.js'

const MAX_HEADERS = 1000
const KEEP_ALIVE_MS = 75_000
const BACKLOG = 8192
/** Node would keep one of two such headers and hide the other, which an origin might prefer. */
const SINGLE = /^(authorization|proxy-authorization|host|content-type|content-encoding)$/i

/** WebSocket handshakes come here too, with a response of their own. */
export type Handler = (req: IncomingMessage, res: ServerResponse) => Promise<void> | void

/** An HTTP port with the limits and the manners that all of ours share. */
export class Listener {
  readonly server: Server
  private readonly sockets = new Set<Socket>()
  private readonly room = new MemoryBudget()
  private readonly readAheadRoom = new MemoryBudget(READ_AHEAD_ROOM_BYTES)
  private readonly scheduler = new RequestScheduler()
  private scheme = 'http'
  private draining = false

  constructor(
    private readonly handler: Handler,
    private readonly log: Logger,
  ) {
    // Uploads and streams take as long as they take: a grant's end time bounds them, not a timeout.
    const timeouts = { requestTimeout: 0, headersTimeout: 60_000, keepAliveTimeout: KEEP_ALIVE_MS }
    const probes = { keepAlive: true, keepAliveInitialDelay: 60_000 }
    // Node 20 lacks this option, and gives us every offer. Node 26 cannot read one again if it has a body.
    const upgrades = { shouldUpgradeCallback: isWebSocket }
    this.server = createServer({
      ...timeouts,
      ...probes,
      ...upgrades,
      maxHeaderSize: MAX_HEADER_BYTES,
      IncomingMessage: PortRequest,
    })
    this.server.maxHeadersCount = 0
    this.server.on('request', (req, res) => this.accept(req, res))
    // `100 Continue` is sent when the body is first wanted, so a refusal comes before the body does.
    this.server.on('checkContinue', (req, res) => this.accept(req, res))
    this.server.on('clientError', refuseUnreadable)
    this.server.on('upgrade', (req, _socket, head) => this.upgrade(req, head))
    this.server.on('connection', (socket) => {
      if (this.sockets.has(socket)) return
      this.sockets.add(socket.once('close', () => this.sockets.delete(socket)))
      this.scheduler.connected()
    })
  }

  get port(): number {
    const address = this.server.address()
    return typeof address === 'object' && address !== null ? address.port : 0
  }

  /** With a certificate, it will speak nothing but TLS. Call it once, before `listen`. */
  secure(certificate: Certificate | undefined): this {
    if (certificate === undefined) return this
    terminateTls(this.server, certificate, this.log)
    this.scheme = 'https'
    return this
  }

  /** Gives the URL at which this machine reaches it. */
  async listen({ host, port }: Endpoint): Promise<string> {
    try {
      await once(this.server.listen({ host, port, backlog: BACKLOG }), 'listening')
    } catch (cause) {
      throw new Error(`Cannot listen on ${host}:${port}: ${cause instanceof Error ? cause.message : cause}`, { cause })
    }
    const reachable = { '0.0.0.0': '127.0.0.1', '::': '::1' }[host] ?? host
    return `${this.scheme}://${reachable.includes(':') ? `[${reachable}]` : reachable}:${this.port}`
  }

  /** Takes no new connections, and lets each open one finish the request that it is on. */
  drain(): void {
    this.draining = true
    this.server.close()
  }

  close(): void {
    this.drain()
    for (const socket of this.sockets) socket.destroy()
  }

  private accept(req: IncomingMessage, res: ServerResponse): void {
    // A pipelined request waits its turn: until then its response would not learn of a hang-up, and so hold a slot.
    // By the next turn of the event loop, the one before it has given its own slot back.
    if (res.socket === null) res.once('socket', () => setImmediate(() => res.destroyed || this.accept(req, res)))
    else if (this.scheduler.enter()) this.start(req, res)
    else this.scheduler.wait(() => res.destroyed || this.start(req, res))
  }

  private start(req: IncomingMessage, res: ServerResponse): void {
    if (this.draining) res.shouldKeepAlive = false
    if (req instanceof PortRequest) {
      req.room = this.room
      req.readAheadRoom = this.readAheadRoom
    }
    const flaw = flawIn(req.rawHeaders)
    try {
      if (flaw !== undefined) sendRefusal(res, flaw, { connection: 'close' })
      else this.handler(req, res)?.catch((error) => this.failed(res, error))
    } catch (error) {
      this.failed(res, error)
    }
  }

  private failed(res: ServerResponse, error: unknown): void {
    sendRefusal(res, refusalForFault(error, this.log))
  }

  private upgrade(req: IncomingMessage, head: Buffer): void {
    const { socket } = req
    if (!takeOver(socket, head)) return
    if (!isWebSocket(req)) {
      // An offer of another protocol, such as h2c, is declined by reading the request again without it.
      const lines = req.rawHeaders.flatMap((name, index) =>
        index % 2 === 1 || name.toLowerCase() === 'upgrade' ? [] : `${name}: ${req.rawHeaders[index + 1]}\r\n`,
      )
      socket.unshift(Buffer.from(`${req.method} ${req.url} HTTP/${req.httpVersion}\r\n${lines.join('')}\r\n`, 'latin1'))
      this.server.emit('connection', socket)
      return
    }
    const res = responseOn(req)
    closeIfAbandoned(socket)
    this.accept(req, res)
  }
}

/**
 * Readies a socket that Node has let go of after an upgrade or a `CONNECT`. If that was pipelined behind a reply that
 * is still open, the two cannot share the socket: it is closed, and the answer is false.
 */
export function takeOver(socket: Socket, head: Buffer): boolean {
  if (!socket.listeners('error').includes(destroy)) socket.on('error', destroy)
  if ('_httpMessage' in socket && socket._httpMessage) socket.destroy()
  else socket.unshift(head)
  return !socket.destroyed
}

function destroy(this: Socket): void {
  this.destroy()
}

export function isWebSocket({ method, headers }: IncomingMessage): boolean {
  if (headers.upgrade?.toLowerCase() !== 'websocket' || method !== 'GET') return false
  const hasBody = headers['transfer-encoding'] !== undefined || Number(headers['content-length']) > 0
  return !hasBody && /\bupgrade\b/i.test(headers.connection ?? '')
}

/** A response for a request whose socket Node has let go of: an upgrade or a `CONNECT`. Ending it closes the socket. */
export function responseOn(req: IncomingMessage): ServerResponse {
  const { socket } = req
  const res = new ServerResponse(req)
  res.shouldKeepAlive = false
  res.assignSocket(socket)
  res.on('finish', () => socket.destroySoon())
  socket.on('drain', () => res.emit('drain'))
  return res
}

export function flawIn(raw: string[]): Refusal | undefined {
  if (raw.length > MAX_HEADERS * 2) return new Refusal('too_many_headers', `The limit is ${MAX_HEADERS} headers.`)
  const seen: string[] = []
  for (let index = 0; index < raw.length; index += 2) {
    const name = raw[index] ?? ''
    if (
      name.length === 17 &&
      name.toLowerCase() === 'transfer-encoding' &&
      raw[index + 1]?.toLowerCase() !== 'chunked'
    ) {
      return new Refusal('ambiguous_request', 'The only transfer coding taken is "chunked".')
    }
    if (!SINGLE.test(name)) continue
    if (seen.includes(name.toLowerCase())) return new Refusal('ambiguous_request', `There are two ${name} headers.`)
    seen.push(name.toLowerCase())
  }
  return undefined
}
