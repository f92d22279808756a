import type { Duplex } from 'node:stream'
import type { Lineage } from '../../gate/lineage.js'
import { MarkerRecorder, refusalOfMarker } from '../../gate/markers.js'
import type { Services } from '../../gate/services.js'
import { Refusal } from '../../grants/refusal.js'
import { PassThroughHandler, type ResponseHandler } from '../../http/client/upstream-call.js'
import { CODED_BODY_HEADERS, CONTENT_DECODERS, DecodingHandler } from '../../http/content-coding.js'
import { type HeaderList, headerIn, without } from '../../http/headers.js'
import type { Secrets } from './host-secrets.js'
import { type Sought, StreamRedactor } from './stream.js'
import { redactingSocket } from './websocket.js'

const WIDE_CHARSET = /charset\s*=\s*"?(utf-?16|ucs-?2|unicode)/i
const UNRECORDED =
  'The request was carried out, but its reply was withheld because the gateway cannot reach its ledger.'
const NOTHING = Buffer.alloc(0)

/** Whose reply is masked, and against what. */
export interface Masking {
  readonly services: Services
  readonly grant: Lineage
  readonly hostname: string
  readonly secrets: Secrets
  /** The access token that the call was sent with. */
  readonly token: string | undefined
}

/** Passes a reply on with its secrets overwritten. A body that cannot be searched does not pass. */
export class RedactingHandler implements ResponseHandler {
  /** Undefined until the head has been accepted. */
  private body: ResponseHandler | undefined
  private readonly recorder: MarkerRecorder
  private readonly handler: ResponseHandler
  private upstream: Duplex | undefined

  constructor(
    private readonly masking: Masking,
    reply: ResponseHandler,
  ) {
    this.recorder = new MarkerRecorder(masking.services, masking.grant, masking.hostname, () => {
      this.upstream?.destroy()
      reply.fail(new Refusal('store_unavailable', UNRECORDED, { admitted: true, next: 'stop' }))
    })
    this.handler = afterRecording(this.recorder, reply)
  }

  head(status: number, headers: HeaderList): void {
    const coding = headerIn(headers, 'content-encoding')?.toLowerCase() || 'identity'
    const decoder = CONTENT_DECODERS.get(coding)
    if (decoder === undefined && coding !== 'identity') this.withhold('in a content coding that was not asked for')
    else if (isByteRange(status, headers)) this.withhold('with a range of bytes')
    else {
      const isWide = WIDE_CHARSET.test(headerIn(headers, 'content-type') ?? '')
      const plain = new RedactedBody(new StreamRedactor(this.sought(isWide)), this.handler)
      this.body = decoder === undefined ? plain : new DecodingHandler(decoder.stream(), plain)
      const shown = this.maskHeaders(headers)
      this.body.head(
        status,
        decoder === undefined ? shown : without(shown, (name) => CODED_BODY_HEADERS.includes(name)),
      )
    }
  }

  data(chunk: Buffer, resume: () => void): boolean {
    return this.body?.data(chunk, resume) ?? false
  }

  end(): void {
    this.body?.end()
  }

  fail(why: Refusal, cause?: Error): void {
    const handler = this.body ?? this.handler
    handler.fail(why, cause)
  }

  upgrade(headers: HeaderList, socket: Duplex): void {
    const { services, grant, hostname } = this.masking
    const refuses = async (): Promise<boolean> => (await refusalOfMarker(services.store, grant, hostname)) !== undefined
    this.upstream = socket
    this.handler.upgrade?.(
      this.maskHeaders(headers),
      redactingSocket(socket, this.sought(false), this.recorder, refuses),
    )
  }

  private sought(isWide: boolean): Sought {
    const { secrets, token } = this.masking
    return { search: () => secrets.search(token, isWide), found: () => this.recorder.note() }
  }

  /** Also withdraws any offer of ranges of bytes, since requests for them are not passed on. */
  private maskHeaders(headers: HeaderList): HeaderList {
    const sought = this.sought(false)
    const search = sought.search()
    return headers.map((text, index) => {
      if (index % 2 === 0) return text
      const value = headers[index - 1] === 'accept-ranges' ? text.replace(/bytes/i, 'none') : text
      if (search.matches(value).length === 0) return value
      return new StreamRedactor(sought).next(Buffer.from(value, 'latin1'), true).toString('latin1')
    })
  }

  private withhold(how: string): void {
    const detail = `The API answered ${how}, which cannot be searched for its credentials. The request was carried out.`
    this.handler.fail(new Refusal('upstream_failed', detail))
  }
}

class RedactedBody extends PassThroughHandler {
  /** Knowing the last chunk for what it is saves a write. */
  private bytesToCome = Number.NaN

  constructor(
    private readonly mask: StreamRedactor,
    next: ResponseHandler,
  ) {
    super(next)
  }

  override head(status: number, headers: HeaderList): void {
    this.bytesToCome = Number(headerIn(headers, 'content-length'))
    this.next.head(status, headers)
  }

  override data(chunk: Buffer, resume: () => void): boolean {
    this.bytesToCome -= chunk.length
    const shown = this.mask.next(chunk, this.bytesToCome === 0)
    return shown.length === 0 || this.next.data(shown, resume)
  }

  override end(): void {
    const rest = this.mask.next(NOTHING, true)
    if (rest.length > 0) this.next.data(rest, () => undefined)
    this.next.end()
  }
}

function isByteRange(status: number, headers: HeaderList): boolean {
  if (status !== 206) return false
  return /^(bytes|multipart\/byteranges)/i.test(
    headerIn(headers, 'content-range') ?? headerIn(headers, 'content-type') ?? '',
  )
}

/** Passes each part of a reply on once the markers before it have been recorded. */
function afterRecording(recorder: MarkerRecorder, handler: ResponseHandler): ResponseHandler {
  return {
    head: (status, headers) => recorder.send(() => handler.head(status, headers)),
    data(chunk, resume) {
      if (!recorder.isWaiting) return handler.data(chunk, resume)
      recorder.send(() => handler.data(chunk, resume) && resume())
      return false
    },
    end: () => recorder.send(() => handler.end()),
    fail: (why, cause) => recorder.send(() => handler.fail(why, cause)),
    upgrade: (headers, socket) => recorder.send(() => handler.upgrade?.(headers, socket)),
  }
}
