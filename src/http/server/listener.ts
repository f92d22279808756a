// The server side of HTTP. `Listener` is a port, and gives each request to a handler as the interfaces of
// `../message.ts`. A map of the path that a request takes:
//
//   connection.ts     one client's connection: its states, its timeouts, pipelining and `Expect`
//   scheduler.ts      when a request starts
//   header-limits.ts  what a head must satisfy
//   request-body.ts   a body, as a door takes it, and read-ahead.ts, which buffers it
//   response.ts       the framing and writing of a response, and write-batch.ts, which says when it leaves
//   ../wire/          the parser and the writer, which the client uses too
import { once } from 'node:events'
import { createServer, type Socket } from 'node:net'
import type { Logger } from 'pino'
import { IndexedSet } from '../../async/indexed-set.js'
import type { Certificate } from '../../config/sections/tls.js'
import type { Endpoint } from '../../config/values.js'
import type { Refusal } from '../../grants/refusal.js'
import { refusalForFault } from '../../store/faults.js'
import type { Dialer } from '../client/dialer.js'
import type { HttpConnection, HttpRequest, HttpResponse, RequestHandler } from '../message.js'
import { destroySocket } from '../wire/writer.js'
import { AcceptedSocket } from './accepted-socket.js'
import { DownstreamConnection, type ServingPort } from './connection.js'
import { BODY_MEMORY_BYTES, MemoryBudget, READ_AHEAD_MEMORY_BYTES } from './memory-budget.js'
import { sendRefusal } from './refusal-response.js'
import { RequestScheduler } from './scheduler.js'
import { terminateTls } from './tls.js'
import { WriteBatch } from './write-batch.js'

/** The queue of connections that wait to be accepted. It is long, so that a whole fleet can connect at once. */
const BACKLOG = 8192

const SOCKET_OPTIONS = {
  // A tunnel may stay open in one direction.
  allowHalfOpen: true,
  noDelay: true,
  pauseOnConnect: true,
  // TCP probes find a client that has vanished without closing.
  keepAlive: true,
  keepAliveInitialDelay: 60_000,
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
export class Listener implements ServingPort {
  connectionLimit: ConnectionLimit | undefined
  readonly bodyMemory = new MemoryBudget(BODY_MEMORY_BYTES)
  readonly readAheadMemory = new MemoryBudget(READ_AHEAD_MEMORY_BYTES)
  readonly writes = new WriteBatch()
  isDraining = false
  private readonly server = createServer(SOCKET_OPTIONS, (socket) => this.accept(new AcceptedSocket(socket)))
  /** The accepted sockets. One may carry no connection yet, as during its handshake, or a second one in a tunnel. */
  private readonly accepted = new IndexedSet<{ socket: Socket; indexInSet: number }>()
  private readonly connections = new IndexedSet<DownstreamConnection>()
  private readonly scheduler = new RequestScheduler()
  private startHandshake: ((socket: Socket) => void) | undefined
  private connectHandler: ConnectHandler | undefined
  private ticker: NodeJS.Timeout | undefined
  private lastDate = { second: 0, text: '' }

  constructor(
    private readonly handler: RequestHandler,
    private readonly log: Logger,
  ) {}

  get port(): number {
    const address = this.server.address()
    return typeof address === 'object' && address !== null ? address.port : 0
  }

  private get scheme(): string {
    return this.startHandshake === undefined ? 'http' : 'https'
  }

  /** With a certificate, the port will speak nothing but TLS. Call this once, before `listen`. */
  secure(certificate: Certificate | undefined): this {
    this.startHandshake =
      certificate && terminateTls(this.server, certificate, this.log, (socket) => this.adopt(socket))
    return this
  }

  /** Keeps agents' requests from being forwarded to this port. */
  forbidDialing(dialer: Pick<Dialer, 'forbidOwnPort'>): void {
    dialer.forbidOwnPort(this.server)
  }

  /** Makes the port take `CONNECT`. Without a handler, such a request's connection is closed. */
  onConnect(handler: ConnectHandler): void {
    this.connectHandler = handler
  }

  /** Serves the requests on a socket, such as the inside of a tunnel. Gives the connection that they will carry. */
  adopt(socket: Socket): HttpConnection {
    this.ticker ??= setInterval(() => this.tick(), 1000).unref()
    return this.connections.add(new DownstreamConnection(socket, this))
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
    this.isDraining = true
    this.server.close()
    for (const connection of this.connections.all()) connection.closeIfIdle()
  }

  close(): void {
    this.drain()
    this.writes.flushAll()
    for (const { socket } of [...this.connections.all(), ...this.accepted.all()]) socket.destroy()
  }

  serve(res: HttpResponse): void {
    this.scheduler.enqueue(() => res.closed || this.start(res))
  }

  async serveConnect(res: HttpResponse, socket: Socket, headerRefusal: Refusal | undefined): Promise<void> {
    if (this.connectHandler === undefined) return res.abort()
    const answering = this.connectHandler(res.request, socket, headerRefusal)
    const refusal = await answering.catch((error) => refusalForFault(error, this.log))
    if (refusal !== undefined) sendRefusal(res, refusal, 'proxy')
  }

  forget(connection: DownstreamConnection): void {
    this.connections.delete(connection)
  }

  date(): string {
    const second = Math.floor(Date.now() / 1000)
    if (second !== this.lastDate.second) this.lastDate = { second, text: new Date(second * 1000).toUTCString() }
    return this.lastDate.text
  }

  private accept(socket: Socket): void {
    this.scheduler.noteNewConnection()
    const limit = this.connectionLimit
    if (limit?.admitConnection() === false) {
      socket.destroy()
      return
    }
    const entry = this.accepted.add({ socket, indexInSet: 0 })
    socket.on('close', () => {
      this.accepted.delete(entry)
      limit?.releaseConnection()
    })
    if (this.startHandshake === undefined) this.adopt(socket)
    else this.startHandshake(socket.on('error', destroySocket))
  }

  private tick(): void {
    for (const connection of this.connections.all()) connection.tick()
    if (this.connections.size > 0) return
    clearInterval(this.ticker)
    this.ticker = undefined
  }

  private start(res: HttpResponse): void {
    try {
      this.handler(res.request, res)?.catch((error) => this.answerFault(res, error))
    } catch (error) {
      this.answerFault(res, error)
    }
  }

  private answerFault(res: HttpResponse, error: unknown): void {
    sendRefusal(res, refusalForFault(error, this.log))
  }
}
