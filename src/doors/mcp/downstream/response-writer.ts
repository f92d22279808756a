import type { MarkerRecorder } from '../../../gate/markers.js'
import type { Remaining } from '../../../grants/meters/check.js'
import { type HeaderList, headerIn } from '../../../http/headers.js'
import type { HttpResponse } from '../../../http/message.js'
import type { ReplyMemory } from '../../../http/reply-memory.js'
import { SendQueue } from '../../../http/server/send-queue.js'
import { REDACTED, type Redactor } from '../../../redaction/redactor.js'
import { addRateLimit } from '../../../relay/rate-limit-headers.js'
import { fieldsOf, itemsOf, objectText, oneLine } from '../protocol/raw-json.js'

/**
 * A client that falls this far behind on notifications is disconnected. Backpressure is not possible, because other
 * clients share the server's pipe. The value is a round guess.
 */
const MAX_UNREAD_BYTES = 16 * 2 ** 20
/** This is well under the 60 s after which many proxies close an idle connection. */
const KEEP_ALIVE_MS = 15_000
/** Limits the recursion of `redactMessage`. Anything deeper is redacted as plain text. It is a round guess. */
const MAX_REDACTED_DEPTH = 32

const STREAM_HEADERS = ['content-type', 'text/event-stream', 'cache-control', 'no-store', 'x-accel-buffering', 'no']

/**
 * An HTTP response that carries JSON-RPC: plain JSON if the reply is all there is, else an event stream.
 * Every message to a client leaves through here, so this is where secrets are taken out.
 */
export class ResponseWriter {
  /** These two become response headers, if they are set before the head is sent. */
  sessionId: string | undefined
  remaining: Remaining | undefined
  /** Whether the client has said that it reads event streams. If not, it gets one only for a request that needs one. */
  readonly acceptsEvents: boolean
  private readonly acceptsJson: boolean
  private isStreaming = false
  private readonly queue: SendQueue
  /** The bytes that replies have added to the queue. Replies are metered, so they do not count as falling behind. */
  private replyBytes = 0
  /** The bytes of the notifications that wait in `sendWhenAllowed`. */
  private heldBytes = 0

  /**
   * `markerRecorder` holds a message from which a secret was redacted until the store has recorded that, and passes any
   * other at once. The response ends after `repliesDue` replies. Only a batch has more than one.
   */
  constructor(
    private readonly response: HttpResponse,
    private readonly redactor: Redactor,
    private readonly markerRecorder: MarkerRecorder,
    readonly replyMemory: ReplyMemory,
    private repliesDue = 1,
  ) {
    this.queue = new SendQueue(response, replyMemory)
    const accept = headerIn(response.request.headers, 'accept') ?? ''
    this.acceptsEvents = accept.includes('text/event-stream')
    this.acceptsJson = !this.acceptsEvents || accept.includes('json') || accept.includes('*')
    if (response.closed) return
    // Clients and proxies give up on a silent response long before a slow tool or a slow approver is done.
    const keepAlive = setInterval(() => (this.acceptsEvents || this.isStreaming) && this.write(':\n\n'), KEEP_ALIVE_MS)
    response.on('close', () => clearInterval(keepAlive))
  }

  get requestHeaders(): HeaderList {
    return this.response.request.headers
  }

  get isOpen(): boolean {
    return this.queue.isOpen
  }

  /** Calls the listener when the response has ended or the client has left. Returns a function that removes it. */
  onClose(listener: () => void): () => void {
    if (this.response.closed) listener()
    else this.response.on('close', listener)
    return () => this.response.off('close', listener)
  }

  /** Commits the response to being an event stream, and sends its head. */
  startStream(): void {
    if (this.isStreaming || !this.isOpen) return
    this.isStreaming = true
    this.writeHead(200, [...STREAM_HEADERS]).flushHead()
  }

  /** Sends a notification or an input request as an event. */
  send(message: string): void {
    const redacted = this.redact(message)
    this.markerRecorder.send(() => {
      if (this.queue.bytes - this.replyBytes > MAX_UNREAD_BYTES) this.response.abort()
      else this.writeEvent(redacted)
    })
  }

  /**
   * Calls `send` if `mayPass` resolves to true. A client with too much held back is disconnected, as if it had fallen
   * behind.
   */
  sendWhenAllowed(mayPass: Promise<boolean>, bytes: number, send: () => void): void {
    this.heldBytes += bytes
    if (this.heldBytes > MAX_UNREAD_BYTES) this.response.abort()
    void mayPass.then((passes) => {
      this.heldBytes -= bytes
      if (passes) send()
    })
  }

  /** Sends a request's reply. A cancelled request gets no message, but still counts as answered. */
  reply(message: string | undefined, status = 200): void {
    if (!this.isOpen) return
    const redacted = message && this.redact(message)
    this.markerRecorder.send(() => this.writeReply(redacted, status))
  }

  end(): void {
    this.markerRecorder.send(() => this.finish())
  }

  private redact(message: string): string {
    const redacted = redactMessage(message, this.redactor)
    if (redacted !== message) this.markerRecorder.note()
    return redacted
  }

  private writeReply(message: string | undefined, status: number): void {
    if (!this.isOpen) return
    if (message !== undefined && !this.isStreaming && (this.acceptsJson || status !== 200)) {
      this.writeHead(status, ['content-type', 'application/json', 'content-length', String(Buffer.byteLength(message))])
      this.queue.end(message)
      return
    }
    const queued = this.queue.bytes
    if (message !== undefined) this.writeEvent(message)
    this.replyBytes += this.queue.bytes - queued
    if (--this.repliesDue === 0) this.finish()
  }

  private finish(): void {
    this.startStream()
    this.queue.end()
  }

  private writeHead(status: number, headers: HeaderList): HttpResponse {
    if (this.sessionId !== undefined) headers.push('mcp-session-id', this.sessionId)
    if (this.remaining !== undefined) addRateLimit(headers, this.remaining)
    return this.response.writeHead(status, headers)
  }

  private writeEvent(message: string): void {
    this.write(`event: message\ndata: ${oneLine(message)}\n\n`)
  }

  private write(text: string): void {
    this.startStream()
    this.queue.write(text)
  }
}

/**
 * Removes the gateway's secrets from a message, and keeps it valid JSON: a secret made of digits may stand in a number,
 * which must then become a string. Nearly every message holds no secret, and costs one search.
 */
function redactMessage(text: string, redactor: Redactor, depth = 0): string {
  const redacted = redactor.text(text)
  if (redacted === text || text.startsWith('"') || depth > MAX_REDACTED_DEPTH) return redacted
  const inner = (value: string): string => redactMessage(value, redactor, depth + 1)
  try {
    if (text.startsWith('[')) return `[${itemsOf(text).map(inner).join(',')}]`
    if (!text.startsWith('{')) return `"${REDACTED}"`
    // The id came from the client, which needs it back unchanged.
    const members = [...fieldsOf(text)]
    return objectText(
      members.map(([key, value]) => [redactor.text(key), depth === 0 && key === 'id' ? value : inner(value)]),
    )
  } catch {
    // The server's text was not JSON to begin with.
    return redacted
  }
}
