// The server side of HTTP. `Listener` is a port, and gives each request to a handler as the interfaces of `../message.ts`.
// This file, `node-message.ts`, `read-ahead.ts`, `parse-errors.ts`, `tls.ts` and `hono.ts` depend on Node's HTTP server,
// and hold every workaround for it. The other files of this folder would serve any server.
import { once } from 'node:events'
import { createServer, type IncomingMessage, type Server, ServerResponse } from 'node:http'
import type { Socket } from 'node:net'
import type { Logger } from 'pino'
import type { Certificate } from '../../config/sections/tls.js'
import type { Endpoint } from '../../config/values.js'
import type { Refusal } from '../../grants/refusal.js'
import { refusalForFault } from '../../store/faults.js'
import type { Dialer } from '../client/dialer.js'
import { headerPairs, isWebSocketHandshake } from '../headers.js'
import type { HttpConnection, HttpRequest, HttpResponse, RequestHandler } from '../message.js'
import { checkRequestHeaders, MAX_HEADER_BYTES } from './header-limits.js'
import { BODY_MEMORY_BYTES, MemoryBudget, READ_AHEAD_MEMORY_BYTES } from './memory-budget.js'
import { NodeConnection, NodeHttpResponse, toHttpRequest } from './node-message.js'
import { answerParseError } from './parse-errors.js'
import { closeIfAbandoned } from './read-ahead.js'
import { sendRefusal } from './refusal-response.js'
import { RequestScheduler } from './scheduler.js'
import { terminateTls } from './tls.js'

/** The queue of connections that wait to be accepted. It is long, so that a whole fleet can connect at once. */
const BACKLOG = 8192

const SERVER_OPTIONS = {
  // Uploads and streams take as long as they take. A grant's end time bounds them, not a timeout.
  requestTimeout: 0,
  headersTimeout: 60_000,
  // This is longer than the 60 s that load balancers commonly keep an idle connection, so that they close it first.
  keepAliveTimeout: 75_000,
  // TCP probes find a client that has vanished without closing.
  keepAlive: true,
  keepAliveInitialDelay: 60_000,
  maxHeaderSize: MAX_HEADER_BYTES,
  // Node 20 lacks this option, and gives us every upgrade. Node 26 cannot parse a declined one again if it has a body.
  shouldUpgradeCallback: asksForWebSocket,
}

/**
 * Answers a `CONNECT`. It either writes its own answer to the socket and keeps the socket, or gives a refusal for the
 * port to send. `headerRefusal` is set if the headers would have kept any other request from its handler.
 */
export type ConnectHandler = (req: HttpRequest, socket: Socket, headerRefusal?: Refusal) => Promise<Refusal | undefined>

/** Counts the connections of one or more ports. */
export interface ConnectionLimit {
  /** False closes the new connection at once. After true, `releaseConnection` is called when it closes. */
  admitConnection(): boolean
  releaseConnection(): void
}

/** An HTTP port, with the limits and timeouts that all of the gateway's ports share. */
export class Listener {
  connectionLimit: ConnectionLimit | undefined
  private readonly server: Server = createServer(SERVER_OPTIONS)
  private readonly sockets = new Set<Socket>()
  private readonly connections = new WeakMap<Socket, NodeConnection>()
  private readonly bodyMemory = new MemoryBudget(BODY_MEMORY_BYTES)
  private readonly readAheadMemory = new MemoryBudget(READ_AHEAD_MEMORY_BYTES)
  private readonly scheduler = new RequestScheduler()
  private scheme = 'http'
  private draining = false

  constructor(
    private readonly handler: RequestHandler,
    private readonly log: Logger,
  ) {
    // Node would silently drop the headers past its count. `checkRequestHeaders` refuses the request instead.
    this.server.maxHeadersCount = 0
    this.server.on('request', (incoming, outgoing) => this.schedule(incoming, outgoing))
    // `100 Continue` is sent when the body is first wanted, so a refusal comes before the body does.
    this.server.on('checkContinue', (incoming, outgoing) => this.schedule(incoming, outgoing))
    this.server.on('clientError', answerParseError)
    this.server.on('upgrade', (incoming, _socket, head) => this.upgrade(incoming, head))
    this.server.on('connection', (socket) => this.track(socket))
  }

  get port(): number {
    const address = this.server.address()
    return typeof address === 'object' && address !== null ? address.port : 0
  }

  /** With a certificate, the port will speak nothing but TLS. Call this once, before `listen`. */
  secure(certificate: Certificate | undefined): this {
    if (certificate === undefined) return this
    terminateTls(this.server, certificate, this.log)
    this.scheme = 'https'
    return this
  }

  /** Keeps agents' requests from being forwarded to this port. */
  forbidDialing(dialer: Pick<Dialer, 'forbidOwnPort'>): void {
    dialer.forbidOwnPort(this.server)
  }

  /** Makes the port take `CONNECT`. Without a handler, such a request's connection is closed. */
  onConnect(handler: ConnectHandler): void {
    this.server.on('connect', async (incoming: IncomingMessage, _socket, head: Buffer) => {
      const { socket } = incoming
      if (!takeOverSocket(socket, head)) return
      const headerRefusal = checkRequestHeaders(incoming.rawHeaders)
      const req = toHttpRequest(incoming, undefined, this.connectionOf(socket))
      const refusal = await handler(req, socket, headerRefusal).catch((error) => refusalForFault(error, this.log))
      if (refusal === undefined || socket.destroyed) return
      sendRefusal(new NodeHttpResponse(req, responseOnRawSocket(incoming)), refusal, 'proxy')
    })
  }

  /** Serves the requests inside a tunnel like any others. Gives the connection that they will carry. */
  adopt(socket: Socket): HttpConnection {
    this.server.emit('connection', socket)
    return this.connectionOf(socket)
  }

  /** Gives the URL at which this machine reaches the port. */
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

  private track(socket: Socket): void {
    // A socket comes here a second time after a declined upgrade, and when it carries a tunnel without TLS.
    if (this.sockets.has(socket)) return
    this.scheduler.noteNewConnection()
    const limit = this.connectionLimit
    if (limit?.admitConnection() === false) {
      socket.destroy()
      return
    }
    this.sockets.add(socket)
    socket.once('close', () => {
      this.sockets.delete(socket)
      limit?.releaseConnection()
    })
  }

  private connectionOf(socket: Socket): NodeConnection {
    let connection = this.connections.get(socket)
    if (connection === undefined) {
      connection = new NodeConnection(socket, this.bodyMemory, this.readAheadMemory)
      this.connections.set(socket, connection)
    }
    return connection
  }

  private schedule(incoming: IncomingMessage, outgoing: ServerResponse): void {
    if (outgoing.socket === null) {
      // A pipelined request waits until its response has the socket. Before that it would not learn of a hang-up, and
      // so would hold one of its grant's `in_flight` slots. By the next turn of the event loop, the request before it
      // has given its own slot back.
      outgoing.once('socket', () => setImmediate(() => outgoing.destroyed || this.schedule(incoming, outgoing)))
    } else if (this.scheduler.tryStart()) {
      this.start(incoming, outgoing)
    } else {
      this.scheduler.enqueue(() => outgoing.destroyed || this.start(incoming, outgoing))
    }
  }

  private start(incoming: IncomingMessage, outgoing: ServerResponse): void {
    const headerRefusal = checkRequestHeaders(incoming.rawHeaders)
    const req = toHttpRequest(incoming, outgoing, this.connectionOf(incoming.socket))
    const res = new NodeHttpResponse(req, outgoing)
    if (this.draining || headerRefusal !== undefined) res.disableKeepAlive()
    try {
      if (headerRefusal !== undefined) sendRefusal(res, headerRefusal)
      else this.handler(req, res)?.catch((error) => this.answerFault(res, error))
    } catch (error) {
      this.answerFault(res, error)
    }
  }

  private answerFault(res: HttpResponse, error: unknown): void {
    sendRefusal(res, refusalForFault(error, this.log))
  }

  private upgrade(incoming: IncomingMessage, head: Buffer): void {
    const { socket, method, url, httpVersion, rawHeaders } = incoming
    if (!takeOverSocket(socket, head)) return
    if (asksForWebSocket(incoming)) {
      const outgoing = responseOnRawSocket(incoming)
      closeIfAbandoned(socket)
      this.schedule(incoming, outgoing)
      return
    }
    // An offer of another protocol, such as h2c, is declined by parsing the request again without it.
    const kept = headerPairs(rawHeaders).filter(([name]) => name.toLowerCase() !== 'upgrade')
    const lines = kept.map(([name, value]) => `${name}: ${value}\r\n`)
    socket.unshift(Buffer.from(`${method} ${url} HTTP/${httpVersion}\r\n${lines.join('')}\r\n`, 'latin1'))
    this.adopt(socket)
  }
}

function asksForWebSocket({ method = '', rawHeaders }: IncomingMessage): boolean {
  const inLowerCase = rawHeaders.map((text) => text.toLowerCase())
  return isWebSocketHandshake(method, inLowerCase)
}

/**
 * Readies a socket that Node has let go of after an upgrade or a `CONNECT`. If that request was pipelined behind a
 * response that is still open, the two cannot share the socket. It is then closed, and the result is false.
 */
function takeOverSocket(socket: Socket, head: Buffer): boolean {
  if (!socket.listeners('error').includes(destroySocket)) socket.on('error', destroySocket)
  if ('_httpMessage' in socket && socket._httpMessage) socket.destroy()
  else socket.unshift(head)
  return !socket.destroyed
}

function destroySocket(this: Socket): void {
  this.destroy()
}

/** Makes the response that Node does not make for an upgrade or a `CONNECT`. Ending it closes the socket. */
function responseOnRawSocket(incoming: IncomingMessage): ServerResponse {
  const { socket } = incoming
  const outgoing = new ServerResponse(incoming)
  outgoing.shouldKeepAlive = false
  outgoing.assignSocket(socket)
  outgoing.on('finish', () => socket.destroySoon())
  socket.on('drain', () => outgoing.emit('drain'))
  return outgoing
}
