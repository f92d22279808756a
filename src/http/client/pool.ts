import type { Socket } from 'node:net'
import { Cancellation } from '../../async/cancellation.js'
import { IndexedSet } from '../../async/indexed-set.js'
import { headerIn } from '../headers.js'
import { PooledCall } from './call.js'
import { type ConnectionHome, UpstreamConnection } from './connection.js'
import type { OpenOptions } from './connector.js'
import { asError, UpstreamError } from './failures.js'
import { formatRequestHead, type RequestHead } from './request-head.js'
import type { UpstreamRoute } from './route.js'
import type { ResponseHandler, UpstreamCall, UpstreamRequest } from './upstream-call.js'

/** How often deadlines are checked, and so how late a timeout may be. */
const SWEEP_EVERY_MS = 500

/** How a pool gets its connections. */
export interface ConnectionSource {
  /** `host` is a request's own `Host` header, which names the server for TLS. */
  routeFor(origin: string, host: string | undefined): UpstreamRoute
  open(route: UpstreamRoute, options: OpenOptions): Promise<Socket>
}

/** The idle connections of one route. The last to be used is used first, so that the others can expire. */
class IdleConnections implements ConnectionHome {
  private stack: UpstreamConnection[] = []
  /** How many connections of the route are open or opening, whether idle or not. */
  count = 0

  constructor(
    readonly route: UpstreamRoute,
    private readonly all: IndexedSet<UpstreamConnection>,
  ) {}

  take(now: number): UpstreamConnection | undefined {
    for (let connection = this.stack.pop(); connection !== undefined; connection = this.stack.pop()) {
      connection.checkDeadline(now)
      if (!connection.socket.destroyed) return connection
    }
    return undefined
  }

  release(connection: UpstreamConnection): void {
    connection.wasIdle = true
    this.stack.push(connection)
  }

  forget(connection: UpstreamConnection): void {
    if (this.all.delete(connection)) this.count--
  }

  dropClosed(): void {
    this.stack = this.stack.filter(({ socket }) => !socket.destroyed)
  }
}

/** The connections of one address policy. It opens as many as there are calls, and never pipelines. */
export class ConnectionPool {
  /** Entries leave only in a sweep, so the map does not change with each request. */
  private readonly routes = new Map<string, IdleConnections>()
  private readonly connections = new IndexedSet<UpstreamConnection>()
  private readonly opening = new Set<Cancellation<Error>>()
  private queue: PooledCall[] = []
  private sweeper: NodeJS.Timeout | undefined
  private closeReason: Error | undefined

  constructor(private readonly source: ConnectionSource) {}

  /**
   * A call starts at the end of this turn of the event loop. By then any close or stray byte that came with this turn
   * has been read, and has taken its connection out of use.
   */
  send(request: UpstreamRequest, handler: ResponseHandler): UpstreamCall {
    const call = new PooledCall(request, handler, this.resend)
    this.enqueue(call)
    return call
  }

  /** Makes later calls use new connections. The present ones finish their calls and then expire. */
  renew(): void {
    this.routes.clear()
  }

  /** Closes every connection, and fails the calls in flight and all later ones. */
  close(): void {
    const reason = new UpstreamError('CLIENT_CLOSED', 'the gateway is stopping')
    this.closeReason = reason
    for (const attempt of this.opening) attempt.cancel(reason)
    for (const connection of this.connections.all()) connection.fail(reason)
  }

  private enqueue(call: PooledCall): void {
    if (this.queue.push(call) === 1) setImmediate(this.startQueued)
  }

  private readonly resend = (call: PooledCall): void => this.enqueue(call)

  private readonly startQueued = (): void => {
    const calls = this.queue
    this.queue = []
    const now = performance.now()
    for (const call of calls) {
      try {
        if (!call.isFinished) this.start(call, now)
      } catch (thrown) {
        call.fail(asError(thrown))
      }
    }
  }

  private start(call: PooledCall, now: number): void {
    if (this.closeReason !== undefined) throw this.closeReason
    const idle = this.idleFor(call.request)
    const head = formatRequestHead(call.request, idle.route)
    // A call that is sent again gets a new connection, since the other idle ones may be as stale as its first.
    const connection = call.request.webSocket || call.request.isRetry || call.sent !== 'no' ? undefined : idle.take(now)
    if (connection === undefined) this.connect(call, head, idle)
    else call.start(connection, head)
  }

  private idleFor({ origin, headers }: UpstreamRequest): IdleConnections {
    const host = origin.startsWith('https:') ? headerIn(headers, 'host') : undefined
    const key = host === undefined ? origin : `${origin} ${host}`
    let idle = this.routes.get(key)
    if (idle === undefined) {
      idle = new IdleConnections(this.source.routeFor(origin, host), this.connections)
      this.routes.set(key, idle)
      this.sweeper ??= setInterval(() => this.sweep(), SWEEP_EVERY_MS).unref()
    }
    return idle
  }

  private async connect(call: PooledCall, head: RequestHead, idle: IdleConnections): Promise<void> {
    const cancellation = new Cancellation<Error>()
    let connection: UpstreamConnection | undefined
    /** What the server sent with the end of the handshake, before there was a connection to read it. */
    const early: Buffer[] = []
    const onRead = (bytes: Buffer): void => {
      if (connection === undefined) early.push(Buffer.from(bytes))
      else connection.read(bytes, true)
    }
    this.opening.add(cancellation)
    idle.count++
    try {
      const options = { cancellation, onRead: call.request.webSocket ? undefined : onRead }
      const socket = await this.source.open(idle.route, options)
      connection = this.connections.add(new UpstreamConnection(socket, idle))
      if (call.isFinished) connection.destroy()
      else call.start(connection, head)
      for (const bytes of early) connection.read(bytes, false)
    } catch (thrown) {
      if (connection === undefined) idle.count--
      call.fail(asError(thrown))
    } finally {
      this.opening.delete(cancellation)
    }
  }

  private sweep(): void {
    const now = performance.now()
    for (const connection of this.connections.all()) connection.checkDeadline(now)
    for (const [key, idle] of this.routes) {
      if (idle.count === 0) this.routes.delete(key)
      else idle.dropClosed()
    }
    if (this.routes.size + this.connections.size + this.opening.size > 0) return
    clearInterval(this.sweeper)
    this.sweeper = undefined
  }
}
