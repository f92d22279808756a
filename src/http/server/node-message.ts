// The interfaces of `../message.ts` on top of Node's HTTP server, with the workarounds that its objects need.
import type { IncomingMessage, ServerResponse } from 'node:http'
import type { Socket } from 'node:net'
import type { Duplex } from 'node:stream'
import { bodyLength, type HeaderList, headerIn, isWebSocketHandshake, withHeader } from '../headers.js'
import type { HttpConnection, HttpRequest, HttpResponse, RequestBody } from '../message.js'
import type { MemoryBudget } from './memory-budget.js'
import { ReadAhead } from './read-ahead.js'

const NO_BYTES = Buffer.alloc(0)

export class NodeConnection implements HttpConnection {
  constructor(
    private readonly socket: Socket,
    readonly bodyMemory: MemoryBudget,
    readonly readAheadMemory: MemoryBudget,
  ) {}

  get remoteAddress(): string | undefined {
    return this.socket.remoteAddress
  }

  get localPort(): number | undefined {
    return this.socket.localPort
  }

  get encrypted(): boolean {
    return 'encrypted' in this.socket
  }
}

/** Makes our request from Node's. `outgoing` is undefined for a `CONNECT`, which has no body. */
export function toHttpRequest(
  incoming: IncomingMessage,
  outgoing: ServerResponse | undefined,
  connection: NodeConnection,
): HttpRequest {
  const { method = '', url: target = '', rawHeaders: headers } = incoming
  // Nothing needs the names' case from here on, so Node's own list is changed instead of copied.
  for (let index = 0; index < headers.length; index += 2) headers[index] = headers[index]?.toLowerCase() ?? ''
  const length = bodyLength(headers)
  const hasBody = outgoing !== undefined && length !== 0
  const body = hasBody ? new NodeBody(length, incoming, outgoing, connection.readAheadMemory) : undefined
  return { method, target, headers, body, isWebSocket: isWebSocketHandshake(method, headers), connection }
}

class NodeBody implements RequestBody {
  private buffer: ReadAhead | undefined

  constructor(
    readonly length: number | undefined,
    private readonly incoming: IncomingMessage,
    private readonly outgoing: ServerResponse,
    private readonly readAheadMemory: MemoryBudget,
  ) {}

  get hasArrived(): boolean {
    return this.incoming.complete
  }

  readAhead(): ReadAhead {
    this.buffer ??= new ReadAhead(this.incoming, this.outgoing, this.readAheadMemory)
    return this.buffer
  }

  stream(onStall: () => void): AsyncIterable<Buffer> {
    this.sendContinue()
    return this.readAhead().stream(onStall)
  }

  receive(onChunk: (chunk: Buffer) => void, onEnd: () => void): () => void {
    this.sendContinue()
    this.buffer?.putBack()
    this.incoming.on('data', onChunk).on('end', onEnd)
    return () => this.incoming.off('data', onChunk).off('end', onEnd)
  }

  private sendContinue(): void {
    const { incoming, outgoing } = this
    const clientWaits = incoming.headers.expect !== undefined && incoming.httpVersion !== '1.0'
    if (clientWaits && !outgoing.headersSent) outgoing.writeContinue()
  }
}

export class NodeHttpResponse implements HttpResponse {
  constructor(
    readonly request: HttpRequest,
    readonly outgoing: ServerResponse,
  ) {
    // Each call of an MCP batch listens for the close, which Node would report as a leak.
    outgoing.setMaxListeners(0)
  }

  get hasHead(): boolean {
    return this.outgoing.headersSent
  }

  get ended(): boolean {
    return this.outgoing.writableEnded
  }

  get flushed(): boolean {
    return this.outgoing.writableFinished
  }

  get closed(): boolean {
    return this.outgoing.destroyed || this.socket.destroyed
  }

  get bufferedBytes(): number {
    return this.outgoing.writableLength
  }

  get needsDrain(): boolean {
    return this.outgoing.writableNeedDrain
  }

  private get socket(): Socket {
    return this.outgoing.req.socket
  }

  writeHead(status: number, headers: HeaderList): this {
    // Node mangles a `Content-Disposition` that is not ASCII if it comes after `Content-Length`, so the length goes last.
    const length = headers.includes('content-disposition') ? headerIn(headers, 'content-length') : undefined
    this.outgoing.writeHead(status, length === undefined ? headers : withHeader(headers, 'content-length', length))
    return this
  }

  flushHead(): void {
    this.corkForThisTick()
    // Node's `flushHeaders` would write the head's bytes above 127 as UTF-8.
    this.outgoing.write(NO_BYTES)
  }

  write(chunk: Buffer | string, onWritten?: (error?: Error | null) => void): boolean {
    return this.outgoing.write(chunk, onWritten)
  }

  onceDrained(listener: () => void): void {
    this.outgoing.once('drain', listener)
  }

  end(chunk?: Buffer | string): void {
    this.outgoing.end(chunk)
  }

  abort(): void {
    const { socket, req } = this.outgoing
    // An HTTP/1.0 client takes an orderly close for the end of the body, so it gets a reset. TLS sockets cannot be reset.
    const needsReset = req.httpVersion === '1.0' && !this.request.connection.encrypted
    if (needsReset && socket?.destroyed === false) socket.resetAndDestroy()
    else this.outgoing.destroy()
  }

  disableKeepAlive(): void {
    this.outgoing.shouldKeepAlive = false
  }

  upgrade(headers: HeaderList): Duplex {
    this.writeHead(101, [...headers, 'connection', 'upgrade', 'upgrade', 'websocket'])
    this.corkForThisTick()
    // Node ignores a write to a 101, so `flushHead` would send nothing.
    this.outgoing.flushHeaders()
    return this.socket
  }

  on(event: 'close', listener: () => void): void {
    this.outgoing.on(event, listener)
  }

  off(event: 'close', listener: () => void): void {
    this.outgoing.off(event, listener)
  }

  private corkForThisTick(): void {
    const { socket } = this
    socket.cork()
    process.nextTick(() => socket.uncork())
  }
}
