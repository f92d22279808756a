import type { IncomingHttpHeaders, ServerResponse } from 'node:http'
import { oneLine } from './raw-json.js'

/** A client this far behind on a stream is cut off: a server's pipe is shared, so it cannot be made to wait. */
const MAX_UNREAD_BYTES = 16 * 2 ** 20
const KEEP_ALIVE_MS = 15_000

const STREAM_HEADERS = { 'content-type': 'text/event-stream', 'cache-control': 'no-store', 'x-accel-buffering': 'no' }

/** An HTTP response that carries JSON-RPC: plain JSON if the reply is all there is, else an event stream. */
export class Outlet {
  private keepAlive: NodeJS.Timeout | undefined
  private streaming = false

  /** `owed` is the number of replies that end it: more than one for a batch. */
  constructor(
    private readonly response: ServerResponse,
    private readonly redact: (text: string) => string,
    private owed = 1,
  ) {
    // Clients and proxies give up on a silent response long before a slow tool or a slow approver is done.
    this.keepAlive = setInterval(() => this.write(':\n\n'), KEEP_ALIVE_MS)
    this.onClose(() => clearInterval(this.keepAlive))
  }

  /** Of the request that it answers. */
  get headers(): IncomingHttpHeaders {
    return this.response.req.headers
  }

  get isOpen(): boolean {
    return !this.response.writableEnded && !this.response.destroyed
  }

  onClose(listener: () => void): void {
    if (this.response.destroyed) listener()
    else this.response.on('close', listener)
  }

  header(name: string, value: string): void {
    if (!this.response.headersSent) this.response.setHeader(name, value)
  }

  stream(): void {
    if (this.streaming || !this.isOpen) return
    this.streaming = true
    this.response.writeHead(200, STREAM_HEADERS).flushHeaders()
  }

  send(message: string): void {
    this.write(`event: message\ndata: ${oneLine(this.redact(message))}\n\n`)
  }

  /** Without a message, the request was cancelled and is owed nothing. */
  reply(message: string | undefined, status = 200): void {
    if (!this.isOpen) return
    if (message !== undefined && !this.streaming) {
      const body = this.redact(message)
      this.response.writeHead(status, { 'content-type': 'application/json', 'content-length': Buffer.byteLength(body) })
      this.response.end(body)
      return
    }
    if (message !== undefined) this.send(message)
    if (--this.owed === 0) this.end()
  }

  end(): void {
    this.stream()
    this.response.end()
  }

  private write(text: string): void {
    if (this.response.writableLength > MAX_UNREAD_BYTES) this.response.destroy()
    this.stream()
    if (this.isOpen) this.response.write(text)
  }
}
