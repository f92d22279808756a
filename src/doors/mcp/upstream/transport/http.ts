import { setTimeout as sleep } from 'node:timers/promises'
import { backoffMs } from '../../../../async/backoff.js'
import { Cancellation, withTimeout } from '../../../../async/cancellation.js'
import { IndexedSet } from '../../../../async/indexed-set.js'
import type { UpstreamRequest } from '../../../../http/client/upstream-call.js'
import type { HeaderList } from '../../../../http/headers.js'
import { traceIn } from '../../../../http/trace.js'
import { stringOf } from '../../protocol/raw-json.js'
import { type MessageReceiver, MessageResponseHandler } from './http-response.js'
import {
  CANCELLED,
  type Failure,
  type Outgoing,
  type Transport,
  type TransportEvents,
  type WireResources,
} from './transport.js'

const RECONNECT_MS = 1000
const MIN_RECONNECT_MS = 50
const MAX_RECONNECT_MS = 30_000
const GOODBYE_MS = 1000
/** A notification or an answer only has to be accepted, and no caller waits who could cancel it. */
const ACCEPT_MS = 30_000
const LOST_SESSION = /session[ -]id|server not initialized/i
/** A server that calls the arguments invalid, or fails within, has begun the call, whatever words it uses. */
const FROM_A_HANDLER = /"code"\s*:\s*-3260[23]/
const SESSION_LOST: Failure = { failure: 'lost its session', sent: 'no' }
const UNANSWERED: Failure = { failure: 'ended its reply without an answer', sent: 'maybe' }

export interface HttpEndpoint {
  url: string
  headers: Readonly<Record<string, string>>
}

/** One logical stream of events, which a legacy server may spread over several connections. */
class Stream extends Cancellation {
  place = 0
  lastEventId: string | undefined
  retryMs = RECONNECT_MS
  /** The latest response that has carried it. */
  response: MessageResponseHandler | undefined

  /** `id` is that of the request that waits on it. */
  constructor(readonly id?: string) {
    super()
  }

  pause(failures = 0): Promise<void> {
    const waitMs = backoffMs(failures, { firstMs: Math.max(this.retryMs, MIN_RECONNECT_MS), maxMs: MAX_RECONNECT_MS })
    return this.until(sleep(waitMs, undefined, { ref: false }))
  }
}

/** The Streamable HTTP transport, of both eras. Redirects are not followed: the headers hold credentials. */
export class HttpTransport implements Transport {
  readonly isHttp = true
  private readonly url: URL
  private readonly streams = new IndexedSet<Stream>()
  private readonly session: Record<string, string> = {}

  constructor(
    private readonly endpoint: HttpEndpoint,
    private readonly resources: WireResources,
    private readonly events: TransportEvents,
  ) {
    this.url = new URL(endpoint.url)
  }

  async send(message: Outgoing): Promise<void> {
    const stream = new Stream(message.id)
    this.streams.add(stream)
    const failure = await this.post(message, stream)
    if (this.streams.delete(stream) && stream.id !== undefined) this.events.ended(stream.id, failure)
    if (failure === SESSION_LOST) this.events.closed(failure.failure)
  }

  abandon(id: string): void {
    for (const stream of this.streams.all()) if (stream.id === id && this.streams.delete(stream)) stream.cancel()
  }

  established(version: string): void {
    this.session['mcp-protocol-version'] = version
    void this.listen(new Stream())
  }

  async close(): Promise<void> {
    for (const stream of this.streams.all()) stream.cancel()
    if (this.session['mcp-session-id'] === undefined) return
    // A server that cannot be told will drop the session in its own time.
    const goodbye = new Stream()
    await withTimeout(GOODBYE_MS, this.request('DELETE', this.session, goodbye))
    goodbye.cancel()
  }

  /** Resolves when nothing more can come, with what to report if the reply was not among it. */
  private async post({ text, headers: modern, meta }: Outgoing, stream: Stream): Promise<Failure> {
    const headers: Record<string, string> = { 'content-type': 'application/json', ...(modern ?? this.session) }
    for (const [name, value] of traceIn((name) => stringOf(meta?.get(name)))) headers[name] = value
    const response = await this.request('POST', headers, stream, text)
    if ('failure' in response) return response
    const { status, complaint } = response
    if (status < 300) {
      if (modern === undefined) await this.resume(stream)
      return UNANSWERED
    }
    // A session that has gone should be a 404, but the SDKs' own examples answer 400, and servers copy them.
    const lost = status === 404 || (status === 400 && LOST_SESSION.test(complaint))
    if ('mcp-session-id' in headers && lost && !FROM_A_HANDLER.test(complaint)) return SESSION_LOST
    if (complaint !== '') this.events.message(complaint, stream.id)
    return { failure: `answered with HTTP ${status}`, sent: status < 500 ? 'yes' : 'maybe', status }
  }

  /** Since 2025-11-25 a server may hang up on a request that it is still working on, to be polled for the rest. */
  private async resume(stream: Stream): Promise<void> {
    while (stream.lastEventId !== undefined && stream.id !== undefined && this.events.awaits(stream.id)) {
      await stream.pause()
      if ((await this.get(stream)) !== 200) return
    }
  }

  /** Keeps a legacy session's stream open, for what belongs to no request. */
  private async listen(stream: Stream): Promise<void> {
    this.streams.add(stream)
    for (let failures = 0; !stream.cancelled; ) {
      const status = await this.get(stream)
      if (status !== undefined && status !== 200 && status < 500) break
      failures = status === 200 ? 0 : failures + 1
      await stream.pause(failures)
    }
    this.streams.delete(stream)
  }

  /** Gives the status, unless the response broke off. */
  private async get(stream: Stream): Promise<number | undefined> {
    const headers = stream.lastEventId ? { 'last-event-id': stream.lastEventId, ...this.session } : this.session
    const response = await this.request('GET', headers, stream)
    return 'failure' in response ? undefined : response.status
  }

  private receive(message: string, stream: Stream): void {
    this.events.message(message, stream.id)
    // Some servers answer a request on the session's stream, and leave the request's own open.
    for (const { id, response } of stream.id === undefined ? this.streams.all() : [stream]) {
      if (id !== undefined && !this.events.awaits(id)) response?.dismiss()
    }
  }

  private request(
    method: string,
    own: Record<string, string>,
    stream: Stream,
    text?: string,
  ): Promise<MessageResponseHandler | Failure> {
    const { origin, pathname, search } = this.url
    const path = pathname + search
    const headers: HeaderList = []
    const all = { accept: 'application/json, text/event-stream', ...this.endpoint.headers, ...own }
    for (const header of Object.entries(all)) headers.push(...header)
    const body = text === undefined ? null : Buffer.from(text)
    return new Promise((done) => {
      if (stream.cancelled) return done(CANCELLED)
      const wantsMessages = method === 'GET' || stream.id !== undefined
      const reader: MessageReceiver = {
        wantsMessages,
        session: (id) => {
          if (!('mcp-method' in own)) this.session['mcp-session-id'] ??= id
        },
        message: (message) => this.receive(message, stream),
        abort: () => transfer.abort(),
        done,
      }
      const response = new MessageResponseHandler(stream, reader, this.resources)
      const headersTimeoutMs = wantsMessages ? 0 : ACCEPT_MS
      const call: UpstreamRequest = { addressPolicy: 'private', origin, method, path, headers, body, headersTimeoutMs }
      const transfer = this.resources.httpClient.send(call, response)
      stream.response = response
      stream.onCancel = () => response.abort(CANCELLED)
    })
  }
}
