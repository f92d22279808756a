import { createParser, type EventSourceParser } from 'eventsource-parser'
import type { Refusal } from '../../../../grants/refusal.js'
import type { ResponseHandler } from '../../../../http/client/upstream-call.js'
import { type HeaderList, headerIn } from '../../../../http/headers.js'
import type { PendingMessage } from '../../../../http/reply-memory.js'
import { oneLine } from '../../protocol/raw-json.js'
import { LINGER_MS } from '../lingering.js'
import { type Failure, MAX_REPLY_BYTES, STALLED, TOO_LARGE, type WireResources } from './transport.js'

const LF = 0x0a
const CR = 0x0d

/** Where a stream of events has got to, and how long its server wants a client to wait before it comes back. */
interface Position {
  lastEventId: string | undefined
  retryMs: number
}

export interface MessageReceiver {
  /** False for the response to a notification or to an answer, whose status is all that matters. */
  readonly wantsMessages: boolean
  session(id: string): void
  message(text: string): void
  /** Closes the connection. */
  abort(): void
  done(end: MessageResponseHandler | Failure): void
}

/** Reads the messages in an HTTP server's response: events as they come, or a JSON body at its end. */
export class MessageResponseHandler implements ResponseHandler {
  status = 0
  /** The last message under a status other than 2xx. It is not passed on, since it may only be about the session. */
  complaint = ''
  private wasSent = false
  private readonly decoder = new TextDecoder()
  private events: EventSourceParser | undefined
  private holdsMessages = false
  /** An unfinished body or line waits here, outside the heap. */
  private readonly chunks: Buffer[] = []
  private readonly reading: PendingMessage
  /** The size so far of the message that is being read. */
  private partialBytes = 0
  private closeTimer: NodeJS.Timeout | undefined
  private isOver = false

  constructor(
    private readonly position: Position,
    private readonly reader: MessageReceiver,
    private readonly resources: WireResources,
  ) {
    this.reading = resources.memory.reading(() => this.abort({ failure: STALLED, sent: 'maybe' }))
  }

  /** Nothing more is needed of this response, so it is closed unless its server ends it soon. */
  dismiss(): void {
    if (this.isOver || this.closeTimer !== undefined) return
    this.closeSoon()
    this.resources.lingering.add(this.close)
  }

  abort(failure: Failure): void {
    this.reader.abort()
    this.finish(failure)
  }

  sending(): void {
    this.wasSent = true
  }

  head(status: number, headers: HeaderList): void {
    this.status = status
    const session = headerIn(headers, 'mcp-session-id')
    if (session !== undefined) this.reader.session(session)
    const type = headerIn(headers, 'content-type')?.toLowerCase() ?? ''
    if (type.startsWith('text/event-stream')) this.events = this.parser()
    this.holdsMessages = this.events !== undefined || type.includes('json')
    // A call waits for the body of an error, which may say why, but not for ever. Other types hold no message.
    if (status >= 300) this.closeSoon()
    else if (!this.reader.wantsMessages || !this.holdsMessages) this.dismiss()
    if (status < 300 && !this.reader.wantsMessages) this.reader.done(this)
  }

  /** What this throws comes back to `fail`. */
  data(chunk: Buffer, resume: () => void): boolean {
    if (!this.holdsMessages) return true
    this.chunks.push(chunk)
    this.partialBytes += chunk.length
    if (this.events !== undefined && (chunk.includes(LF) || chunk.includes(CR))) this.events.feed(this.decode(true))
    if (this.partialBytes > MAX_REPLY_BYTES) throw new RangeError(TOO_LARGE)
    return this.isOver || this.reading.grow(this.partialBytes, resume)
  }

  end(): void {
    try {
      if (this.events === undefined) this.take(this.decode(false))
    } finally {
      this.finish(this)
    }
  }

  /** Names the kind of error and not its message, which would tell the agent the server's address. */
  fail(_why: Refusal, cause?: NodeJS.ErrnoException): void {
    const code = cause?.code ?? cause?.name
    if (!this.wasSent) this.finish({ failure: `could not be reached (${code})`, sent: 'no' })
    else this.finish({ failure: cause instanceof RangeError ? TOO_LARGE : `broke off (${code})`, sent: 'maybe' })
  }

  private closeSoon(): void {
    this.closeTimer = setTimeout(this.close, LINGER_MS).unref()
  }

  /** Takes what has come so far for the whole response. */
  private readonly close = (): void => {
    this.reader.abort()
    if (this.status >= 300) this.end()
    else this.finish(this)
  }

  private finish(end: MessageResponseHandler | Failure): void {
    this.isOver = true
    this.chunks.length = 0
    this.events = undefined
    this.reading.release()
    clearTimeout(this.closeTimer)
    this.resources.lingering.delete(this.close)
    this.reader.done(end)
  }

  private decode(stream: boolean): string {
    return this.decoder.decode(Buffer.concat(this.chunks.splice(0)), { stream })
  }

  private take(text: string): void {
    const message = oneLine(text).trim()
    if (message === '') return
    if (this.status < 300) this.reader.message(message)
    else this.complaint = message
  }

  private parser(): EventSourceParser {
    const { position } = this
    return createParser({
      maxBufferSize: MAX_REPLY_BYTES,
      onEvent: ({ id, data }) => {
        position.lastEventId = id ?? position.lastEventId
        this.partialBytes = 0
        this.reading.release()
        this.take(data)
      },
      // Comments keep a quiet stream alive and are not kept. Each also has a colon, a space and two line breaks at most.
      onComment: (comment) => {
        this.partialBytes = Math.max(0, this.partialBytes - Buffer.byteLength(comment) - ': \r\n\r\n'.length)
      },
      onRetry(retryMs) {
        position.retryMs = retryMs
      },
      onError({ type }) {
        if (type === 'max-buffer-size-exceeded') throw new RangeError(TOO_LARGE)
      },
    })
  }
}
