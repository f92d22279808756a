import { setTimeout as sleep } from 'node:timers/promises'
import { createParser } from 'eventsource-parser'
import { type Dispatcher, request } from 'undici'
import { Roster } from '../../../gate/roster.js'
import { traceIn } from '../../../http/trace.js'
import { oneLine, stringOf } from '../raw-json.js'
import { type Failure, MAX_REPLY_BYTES, type Outgoing, TOO_LARGE, type Wire, type WireEvents } from './wire.js'

const RECONNECT_MS = 1000
const MIN_RECONNECT_MS = 50
const MAX_RECONNECT_MS = 30_000
const GOODBYE_MS = 1000
/** Errors that come before a connection exists, so that nothing can have been sent. */
const NEVER_CONNECTED = new Set([
  'ECONNREFUSED',
  'ENOTFOUND',
  'EAI_AGAIN',
  'UND_ERR_CONNECT_TIMEOUT',
  'ADDRESS_FORBIDDEN',
])
const LOST_SESSION = /session[ -]id|server not initialized/i
/** A server that calls the arguments invalid, or fails within, has begun the call, whatever words it uses. */
const FROM_A_HANDLER = /"code"\s*:\s*-3260[23]/
const SESSION_LOST: Failure = { failure: 'lost its session', sent: 'no' }

export interface Endpoint {
  url: string
  headers: Readonly<Record<string, string>>
  dispatcher: Dispatcher
}

/** One logical stream of events, which a legacy server may spread over several connections. */
interface Stream {
  place: number
  /** Of the request that waits on it. */
  id: string | undefined
  abort: AbortController
  lastEventId?: string
  retry_ms: number
}

/** The Streamable HTTP transport, of both eras. Redirects are not followed: the headers hold credentials. */
export class HttpWire implements Wire {
  readonly isHttp = true
  private readonly streams = new Roster<Stream>()
  private readonly session: Record<string, string> = {}

  constructor(
    private readonly endpoint: Endpoint,
    private readonly events: WireEvents,
  ) {}

  async send(message: Outgoing): Promise<void> {
    const { id } = message
    const stream = this.open(id)
    const failure = await this.post(message, stream).catch(failureOf)
    if (this.streams.delete(stream) && id !== undefined) this.events.ended(id, failure)
  }

  abandon(id: string): void {
    for (const stream of this.streams.all()) if (stream.id === id && this.streams.delete(stream)) stream.abort.abort()
  }

  established(version: string): void {
    this.session['mcp-protocol-version'] = version
    void this.listen(this.open(undefined))
  }

  async close(): Promise<void> {
    for (const stream of this.streams.all()) stream.abort.abort()
    if (this.session['mcp-session-id'] === undefined) return
    const goodbye = this.request('DELETE', this.session, AbortSignal.timeout(GOODBYE_MS))
    delete this.session['mcp-session-id']
    // A server that cannot be told will drop the session in its own time.
    await goodbye.then((response) => response.body.dump()).catch(() => {})
  }

  private open(id: string | undefined): Stream {
    const stream = { place: 0, id, abort: new AbortController(), retry_ms: RECONNECT_MS }
    this.streams.add(stream)
    return stream
  }

  /** Resolves when nothing more can come, with what to report if the reply was not among it. */
  private async post(message: Outgoing, stream: Stream): Promise<Failure> {
    const modern = message.headers
    const trace = Object.fromEntries(traceIn((name) => stringOf(message.meta?.get(name))))
    const headers = { ...trace, ...(modern ?? this.session), 'content-type': 'application/json' }
    const response = await this.request('POST', headers, stream.abort.signal, message.text)
    const status = response.statusCode
    if ('mcp-session-id' in headers && (status === 404 || status === 400)) {
      await this.rejected(response, stream)
    } else {
      const session = response.headers['mcp-session-id']
      if (modern === undefined && typeof session === 'string') this.session['mcp-session-id'] ??= session
      await this.read(response, stream)
    }
    if (status >= 300) return { failure: `answered with HTTP ${status}`, sent: status < 500 ? 'yes' : 'maybe', status }
    // The request has arrived, so a failure to reconnect must not read as one to send it.
    if (modern === undefined) await this.resume(stream).catch(() => undefined)
    return { failure: 'ended its reply without an answer', sent: 'maybe' }
  }

  /** A session that has gone should be a 404, but the SDKs' own examples answer 400, and servers copy them. */
  private async rejected(response: Dispatcher.ResponseData, stream: Stream): Promise<void> {
    let said = ''
    await this.read(response, stream, (text) => {
      said = text
    })
    if ((response.statusCode === 404 || LOST_SESSION.test(said)) && !FROM_A_HANDLER.test(said)) {
      if (stream.id !== undefined && this.streams.delete(stream)) this.events.ended(stream.id, SESSION_LOST)
      this.events.closed(SESSION_LOST.failure)
    } else if (said !== '') {
      this.events.message(said, stream.id)
    }
  }

  /** Since 2025-11-25 a server may hang up on a request that it is still working on, to be polled for the rest. */
  private async resume(stream: Stream): Promise<void> {
    while (stream.lastEventId !== undefined && stream.id !== undefined && this.events.awaits(stream.id)) {
      await sleep(stream.retry_ms, undefined, { signal: stream.abort.signal })
      if ((await this.get(stream)) !== 200) return
    }
  }

  /** Keeps a legacy session's stream open, for what belongs to no request. */
  private async listen(stream: Stream): Promise<void> {
    const { signal } = stream.abort
    for (let failures = 0; !signal.aborted; ) {
      const status = await this.get(stream).catch(() => undefined)
      if (status !== undefined && status !== 200 && status < 500) break
      failures = status === 200 ? 0 : failures + 1
      await sleep(Math.min(stream.retry_ms * 2 ** failures, MAX_RECONNECT_MS), undefined, { ref: false })
    }
    this.streams.delete(stream)
  }

  private async get(stream: Stream): Promise<number> {
    const position: Record<string, string> = stream.lastEventId ? { 'last-event-id': stream.lastEventId } : {}
    const response = await this.request('GET', { ...this.session, ...position }, stream.abort.signal)
    await (response.statusCode === 200 ? this.read(response, stream) : response.body.dump())
    return response.statusCode
  }

  private request(
    method: Dispatcher.HttpMethod,
    headers: Record<string, string>,
    signal: AbortSignal,
    body?: string,
  ): Promise<Dispatcher.ResponseData> {
    const { url, dispatcher } = this.endpoint
    const all = { accept: 'application/json, text/event-stream', ...this.endpoint.headers, ...headers }
    return request(url, { dispatcher, method, headers: all, body, signal, headersTimeout: 0, bodyTimeout: 0 })
  }

  private async read(
    { headers, body }: Dispatcher.ResponseData,
    stream: Stream,
    take = (text: string): void => this.events.message(text, stream.id),
  ): Promise<void> {
    const type = String(headers['content-type']).toLowerCase()
    const isEventStream = type.startsWith('text/event-stream')
    if (!isEventStream && !type.includes('json')) return body.dump()

    let whole = ''
    const deliver = (text: string): void => {
      const message = oneLine(text).trim()
      if (message !== '') take(message)
    }
    const parser = createParser({
      maxBufferSize: MAX_REPLY_BYTES,
      onEvent(event) {
        stream.lastEventId = event.id ?? stream.lastEventId
        deliver(event.data)
      },
      onRetry(retry_ms) {
        stream.retry_ms = Math.min(Math.max(retry_ms, MIN_RECONNECT_MS), MAX_RECONNECT_MS)
      },
      onError(error) {
        if (error.type === 'max-buffer-size-exceeded') throw new RangeError(TOO_LARGE)
      },
    })
    const decoder = new TextDecoder()
    for await (const chunk of body) {
      const text = decoder.decode(chunk, { stream: true })
      if (isEventStream) parser.feed(text)
      else whole += text
      if (whole.length > MAX_REPLY_BYTES) throw new RangeError(TOO_LARGE)
    }
    deliver(whole)
  }
}

/** Names the kind of error and not its message, which would tell the agent the server's address. */
function failureOf(error: NodeJS.ErrnoException): Failure {
  if (error instanceof RangeError) return { failure: error.message, sent: 'maybe' }
  if (NEVER_CONNECTED.has(error.code ?? '')) return { failure: `could not be reached (${error.code})`, sent: 'no' }
  return { failure: `broke off (${error.code ?? error.name})`, sent: 'maybe' }
}
