import { createParser, type EventSourceParser } from 'eventsource-parser'
import type { Refusal } from '../../../grants/refusal.js'
import { type HeaderList, headerIn } from '../../../http/headers.js'
import type { Sink } from '../../../http/transfer.js'
import { oneLine } from '../raw-json.js'
import { type Failure, MAX_REPLY_BYTES, TOO_LARGE } from './wire.js'

/** Where a stream of events has got to, and how long its server wants a client to wait before it comes back. */
interface Position {
  lastEventId: string | undefined
  retry_ms: number
}

interface Reader {
  session(id: string): void
  message(text: string): void
  done(end: HttpResponse | Failure): void
}

/** Reads the messages in an HTTP server's response: events as they come, or a JSON body at its end. */
export class HttpResponse implements Sink {
  status = 0
  /** The last message under a status other than 2xx. It is not passed on, since it may only be about the session. */
  complaint = ''
  private wasSent = false
  private readonly decoder = new TextDecoder()
  private events: EventSourceParser | undefined
  private json: string | undefined

  constructor(
    private readonly position: Position,
    private readonly reader: Reader,
  ) {}

  sending(): void {
    this.wasSent = true
  }

  head(status: number, headers: HeaderList): void {
    this.status = status
    const session = headerIn(headers, 'mcp-session-id')
    if (session !== undefined) this.reader.session(session)
    const type = headerIn(headers, 'content-type')?.toLowerCase() ?? ''
    if (type.startsWith('text/event-stream')) this.events = this.parser()
    else if (type.includes('json')) this.json = ''
  }

  /** What this throws comes back to `fail`. */
  data(chunk: Buffer): boolean {
    const text = this.decoder.decode(chunk, { stream: true })
    this.events?.feed(text)
    if (this.json !== undefined) this.json += text
    if ((this.json?.length ?? 0) > MAX_REPLY_BYTES) throw new RangeError(TOO_LARGE)
    return true
  }

  end(): void {
    try {
      this.take(this.json ?? '')
    } finally {
      this.reader.done(this)
    }
  }

  /** Names the kind of error and not its message, which would tell the agent the server's address. */
  fail(_why: Refusal, cause?: NodeJS.ErrnoException): void {
    const code = cause?.code ?? cause?.name
    if (!this.wasSent) this.reader.done({ failure: `could not be reached (${code})`, sent: 'no' })
    else this.reader.done({ failure: cause instanceof RangeError ? TOO_LARGE : `broke off (${code})`, sent: 'maybe' })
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
        this.take(data)
      },
      onRetry(retry_ms) {
        position.retry_ms = retry_ms
      },
      onError({ type }) {
        if (type === 'max-buffer-size-exceeded') throw new RangeError(TOO_LARGE)
      },
    })
  }
}
