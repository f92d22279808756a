import type { MarkerRecorder } from '../../../gate/markers.js'
import type { Remaining } from '../../../grants/meters/check.js'
import { type HeaderList, headerIn } from '../../../http/headers.js'
import type { HttpResponse } from '../../../http/message.js'
import type { ReplyMemory } from '../../../http/reply-memory.js'
import { SendQueue } from '../../../http/server/send-queue.js'
import { REDACTED, type Redactor } from '../../../redaction/redactor.js'
import { addRateLimit } from '../../../relay/rate-limit-headers.js'
import { fieldsOf, itemsOf, objectText, oneLine } from '../protocol/raw-json.js'

/** A client this far behind on a stream's notifications is cut off: a server's pipe is shared, so it cannot be made to wait. */
const MAX_UNREAD_BYTES = 16 * 2 ** 20
const KEEP_ALIVE_MS = 15_000
const MAX_REDACTED_DEPTH = 32

const STREAM_HEADERS = ['content-type', 'text/event-stream', 'cache-control', 'no-store', 'x-accel-buffering', 'no']

/**
 * An HTTP response that carries JSON-RPC: plain JSON if the reply is all there is, else an event stream.
 * Every message to a client leaves through here, so this is where secrets are taken out.
 */
export class ResponseWriter {
  /** These two go into the head of the response, if they are set before it goes. */
  session: string | undefined
  standing: Remaining | undefined
  /** Whether the client has said that it reads event streams. If not, it gets one only by asking for one. */
  readonly takesEvents: boolean
  private readonly takesJson: boolean
  private streaming = false
  private readonly queue: SendQueue
  /** The bytes that replies have added to the queue. They are paid for, so they do not count as falling behind. */
  private replyBytes = 0
  /** The bytes of the notifications that wait in `hold`. */
  private heldBytes = 0

  /** `owed` is the number of replies that end it: more than one for a batch. */
  constructor(
    private readonly response: HttpResponse,
    private readonly redactor: Redactor,
    private readonly recorder: MarkerRecorder,
    readonly memory: ReplyMemory,
    private owed = 1,
  ) {
    this.queue = new SendQueue(response, memory)
    const accept = headerIn(response.request.headers, 'accept') ?? ''
    this.takesEvents = accept.includes('text/event-stream')
    this.takesJson = !this.takesEvents || accept.includes('json') || accept.includes('*')
    if (response.closed) return
    // Clients and proxies give up on a silent response long before a slow tool or a slow approver is done.
    const keepAlive = setInterval(() => (this.takesEvents || this.streaming) && this.write(':\n\n'), KEEP_ALIVE_MS)
    response.on('close', () => clearInterval(keepAlive))
  }

  get requestHeaders(): HeaderList {
    return this.response.request.headers
  }

  get isOpen(): boolean {
    return this.queue.isOpen
  }

  /** Calls back when the response has ended or the client has left, until the function returned is called. */
  onClose(listener: () => void): () => void {
    if (this.response.closed) listener()
    else this.response.on('close', listener)
    return () => this.response.off('close', listener)
  }

  stream(): void {
    if (this.streaming || !this.isOpen) return
    this.streaming = true
    this.head(200, [...STREAM_HEADERS]).flushHead()
  }

  send(message: string): void {
    const shown = this.redact(message)
    this.recorder.send(() => {
      if (this.queue.bytes - this.replyBytes > MAX_UNREAD_BYTES) this.response.abort()
      else this.writeEvent(shown)
    })
  }

  /** Sends a notification once `mayPass` gives true. A stream with too much held back is cut off, as if it were unread. */
  hold(mayPass: Promise<boolean>, bytes: number, send: () => void): void {
    this.heldBytes += bytes
    if (this.heldBytes > MAX_UNREAD_BYTES) this.response.abort()
    void mayPass.then((passes) => {
      this.heldBytes -= bytes
      if (passes) send()
    })
  }

  /** Without a message, the request was cancelled and is owed nothing. */
  reply(message: string | undefined, status = 200): void {
    if (!this.isOpen) return
    const shown = message && this.redact(message)
    this.recorder.send(() => this.writeReply(shown, status))
  }

  end(): void {
    this.recorder.send(() => this.finish())
  }

  private redact(message: string): string {
    const shown = redactMessage(message, this.redactor)
    if (shown !== message) this.recorder.note()
    return shown
  }

  private writeReply(message: string | undefined, status: number): void {
    if (!this.isOpen) return
    if (message !== undefined && !this.streaming && (this.takesJson || status !== 200)) {
      this.head(status, ['content-type', 'application/json', 'content-length', String(Buffer.byteLength(message))])
      this.queue.end(message)
      return
    }
    const queued = this.queue.bytes
    if (message !== undefined) this.writeEvent(message)
    this.replyBytes += this.queue.bytes - queued
    if (--this.owed === 0) this.finish()
  }

  private finish(): void {
    this.stream()
    this.queue.end()
  }

  private head(status: number, headers: HeaderList): HttpResponse {
    if (this.session !== undefined) headers.push('mcp-session-id', this.session)
    if (this.standing !== undefined) addRateLimit(headers, this.standing)
    return this.response.writeHead(status, headers)
  }

  private writeEvent(message: string): void {
    this.write(`event: message\ndata: ${oneLine(message)}\n\n`)
  }

  private write(text: string): void {
    this.stream()
    this.queue.write(text)
  }
}

/**
 * A message without the gateway's secrets, and still JSON: a secret made of digits may stand in a number, which must
 * then become a string. Nearly every message holds no secret, and costs one search.
 */
function redactMessage(text: string, redactor: Redactor, depth = 0): string {
  const redacted = redactor.text(text)
  if (redacted === text || text.startsWith('"') || depth > MAX_REDACTED_DEPTH) return redacted
  const inner = (value: string): string => redactMessage(value, redactor, depth + 1)
  try {
    if (text.startsWith('[')) return `[${itemsOf(text).map(inner).join(',')}]`
    if (!text.startsWith('{')) return `"${REDACTED}"`
    // The id is the client's own, and it needs it back.
    const members = [...fieldsOf(text)]
    return objectText(
      members.map(([key, value]) => [redactor.text(key), depth === 0 && key === 'id' ? value : inner(value)]),
    )
  } catch {
    // The server's text was not JSON to begin with.
    return redacted
  }
}
