import { createParser, type EventSourceParser } from 'eventsource-parser'
import type { Refusal } from '../../../../grants/refusal.js'
import type { ResponseHandler } from '../../../../http/client/upstream-call.js'
import { type HeaderList, headerIn } from '../../../../http/headers.js'
import type { PendingMessage } from '../../../../http/reply-memory.js'
import { oneLine } from '../../protocol/raw-json.js'
import { MAX_ERROR_LENGTH } from './lost-session.js'
import { type Failure, MAX_REPLY_BYTES, STALLED, TOO_LARGE, type TransportResources } from './transport.js'

/**
 * Closing a response also closes its connection, so a server gets this long to end one that is no longer needed, which
 * returns the connection to the pool. That is far longer than it should take, even over a poor network.
 */
const LINGER_MS = 2000
/** Each lingering response holds a file descriptor, and a node keeps only 200 for its store, admin port and servers. */
const MAX_LINGERING = 64
const LF = 0x0a
const CR = 0x0d

/** The last event of a stream, and how long the server wants a client to wait before it reconnects. */
interface StreamPosition {
  lastEventId: string | undefined
  retryMs: number
}

/** What a `MessageResponseHandler` reports to its transport. */
export interface MessageReceiver {
  /** False for the response to a notification or to a reply, where only the status matters. */
  readonly wantsMessages: boolean
  session(id: string): void
  message(text: string): void
  /** Closes the connection. */
  abort(): void
  /** Gets the handler itself if the response was complete. Only the first call counts. */
  done(end: MessageResponseHandler | Failure): void
}

/** Reads the messages in an HTTP server's response: events as they come, or a JSON body at its end. */
export class MessageResponseHandler implements ResponseHandler {
  status = 0
  /**
   * The last message of a response that is not 2xx. It is held back, since it may only say that the session is lost.
   */
  errorBody = ''
  /** The start of a response that is not 2xx, whatever its type. */
  errorText = ''
  headers: HeaderList = []
  private wasSent = false
  private readonly decoder = new TextDecoder()
  private events: EventSourceParser | undefined
  private holdsMessages = false
  /** An unfinished body or line waits here, outside the heap. */
  private readonly chunks: Buffer[] = []
  private readonly reservation: PendingMessage
  /** The size so far of the message that is being read. */
  private partialBytes = 0
  private closeTimer: NodeJS.Timeout | undefined
  private isFinished = false

  constructor(
    private readonly position: StreamPosition,
    private readonly receiver: MessageReceiver,
    private readonly resources: TransportResources,
  ) {
    this.reservation = resources.memory.reading(() => this.abort({ failure: STALLED, sent: 'maybe' }))
  }

  /** Marks the response as no longer needed. It is closed unless its server ends it soon. */
  dismiss(): void {
    if (this.isFinished || this.closeTimer !== undefined) return
    this.closeSoon()
    const { lingering } = this.resources
    if (lingering.push(this.close) > MAX_LINGERING) lingering.shift()?.()
  }

  abort(failure: Failure): void {
    this.receiver.abort()
    this.finish(failure)
  }

  sending(): void {
    this.wasSent = true
  }

  head(status: number, headers: HeaderList): void {
    this.status = status
    this.headers = headers
    const session = headerIn(headers, 'mcp-session-id')
    if (session !== undefined && status < 300) this.receiver.session(session)
    const type = headerIn(headers, 'content-type')?.toLowerCase() ?? ''
    if (type.startsWith('text/event-stream')) this.events = this.createEventParser()
    this.holdsMessages = this.events !== undefined || type.includes('json')
    // A call waits for the body of an error, which may say why, but not for ever. Other types hold no message.
    if (status >= 300) this.closeSoon()
    else if (!this.receiver.wantsMessages || !this.holdsMessages) this.dismiss()
    if (status < 300 && !this.receiver.wantsMessages) this.receiver.done(this)
  }

  /** The HTTP client passes any exception from this method to `fail`. */
  data(chunk: Buffer, resume: () => void): boolean {
    if (this.status >= 300) this.errorText += chunk.toString('utf8', 0, MAX_ERROR_LENGTH - this.errorText.length)
    if (!this.holdsMessages) return true
    this.chunks.push(chunk)
    this.partialBytes += chunk.length
    if (this.events !== undefined && (chunk.includes(LF) || chunk.includes(CR))) this.events.feed(this.decode(true))
    if (this.partialBytes > MAX_REPLY_BYTES) throw new RangeError(TOO_LARGE)
    return this.isFinished || this.reservation.grow(this.partialBytes, resume)
  }

  end(): void {
    try {
      if (this.events === undefined) this.deliver(this.decode(false))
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

  /** Closes the connection, and treats what has arrived so far as the whole response. */
  private readonly close = (): void => {
    this.receiver.abort()
    if (this.status >= 300) this.end()
    else this.finish(this)
  }

  private finish(end: MessageResponseHandler | Failure): void {
    this.isFinished = true
    this.chunks.length = 0
    this.events = undefined
    this.reservation.release()
    clearTimeout(this.closeTimer)
    const index = this.resources.lingering.indexOf(this.close)
    if (index !== -1) this.resources.lingering.splice(index, 1)
    this.receiver.done(end)
  }

  private decode(stream: boolean): string {
    return this.decoder.decode(Buffer.concat(this.chunks.splice(0)), { stream })
  }

  private deliver(text: string): void {
    const message = oneLine(text).trim()
    if (message === '') return
    if (this.status < 300) this.receiver.message(message)
    else this.errorBody = message
  }

  private createEventParser(): EventSourceParser {
    const { position } = this
    return createParser({
      maxBufferSize: MAX_REPLY_BYTES,
      onEvent: ({ id, data }) => {
        position.lastEventId = id ?? position.lastEventId
        this.partialBytes = 0
        this.reservation.release()
        this.deliver(data)
      },
      // Comments keep a quiet stream alive and are not kept. Each also has a colon, a space and two line breaks at
      // most.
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
