import type { IncomingHttpHeaders, ServerResponse } from 'node:http'
import type { HeaderList } from '../../http/headers.js'
import type { Redactor } from '../../ledger/redactor.js'
import { oneLine } from './raw-json.js'
import { redactMessage } from './redaction.js'

/** A client this far behind on a stream is cut off: a server's pipe is shared, so it cannot be made to wait. */
const MAX_UNREAD_BYTES = 16 * 2 ** 20
const KEEP_ALIVE_MS = 15_000

const STREAM_HEADERS = ['content-type', 'text/event-stream', 'cache-control', 'no-store', 'x-accel-buffering', 'no']

/**
 * An HTTP response that carries JSON-RPC: plain JSON if the reply is all there is, else an event stream.
 * Every message to a client leaves through here, so this is where secrets are taken out.
 */
export class Outlet {
  /** Sent with the head of the response, if added before it goes. */
  readonly extraHeaders: HeaderList = []
  /** Whether the client has said that it reads event streams. If not, it gets one only by asking for one. */
  readonly takesEvents: boolean
  private readonly takesJson: boolean
  private readonly closeListeners = new Set<() => void>()
  private streaming = false

  /** `owed` is the number of replies that end it: more than one for a batch. */
  constructor(
    private readonly response: ServerResponse,
    private readonly redactor: Redactor,
    private owed = 1,
  ) {
    const { accept = '' } = response.req.headers
    this.takesEvents = accept.includes('text/event-stream')
    this.takesJson = !this.takesEvents || accept.includes('json') || accept.includes('*')
    if (response.destroyed) return
    // Clients and proxies give up on a silent response long before a slow tool or a slow approver is done.
    const keepAlive = setInterval(() => (this.takesEvents || this.streaming) && this.write(':\n\n'), KEEP_ALIVE_MS)
    response.on('close', () => {
      clearInterval(keepAlive)
      for (const listener of this.closeListeners) listener()
    })
  }

  get requestHeaders(): IncomingHttpHeaders {
    return this.response.req.headers
  }

  get isOpen(): boolean {
    return !this.response.writableEnded && !this.response.destroyed
  }

  /** Calls back when the response has ended or the client has left, until the function returned is called. */
  onClose(listener: () => void): () => void {
    if (this.response.destroyed) listener()
    else this.closeListeners.add(listener)
    return () => this.closeListeners.delete(listener)
  }

  stream(): void {
    if (this.streaming || !this.isOpen) return
    this.streaming = true
    this.response.writeHead(200, [...STREAM_HEADERS, ...this.extraHeaders]).flushHeaders()
  }

  send(message: string): void {
    this.write(`event: message\ndata: ${oneLine(redactMessage(message, this.redactor))}\n\n`)
  }

  /** Without a message, the request was cancelled and is owed nothing. */
  reply(message: string | undefined, status = 200): void {
    if (!this.isOpen) return
    if (message !== undefined && !this.streaming && (this.takesJson || status !== 200)) {
      const body = redactMessage(message, this.redactor)
      this.extraHeaders.push('content-type', 'application/json', 'content-length', String(Buffer.byteLength(body)))
      this.response.writeHead(status, this.extraHeaders).end(body)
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
    if (this.isOpen && this.response.writableLength > MAX_UNREAD_BYTES) this.response.destroy()
    this.stream()
    if (this.isOpen) this.response.write(text)
  }
}
