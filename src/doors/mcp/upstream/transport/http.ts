import { setTimeout as sleep } from 'node:timers/promises'
import { backoffMs } from '../../../../async/backoff.js'
import { Cancellation, withTimeout } from '../../../../async/cancellation.js'
import { IndexedSet } from '../../../../async/indexed-set.js'
import type { ToolServerConfig } from '../../../../config/sections/tools.js'
import type { UpstreamRequest } from '../../../../http/client/upstream-call.js'
import { type HeaderList, headerIn } from '../../../../http/headers.js'
import { traceIn } from '../../../../http/trace.js'
import { REDIRECT_STATUSES, resolveHttpUrl } from '../../../../syntax/redirects.js'
import { requestText } from '../../protocol/json-rpc.js'
import { stringOf } from '../../protocol/raw-json.js'
import { type MessageReceiver, MessageResponseHandler } from './http-response.js'
import { type ErrorAnswer, isSameAnswer, isSessionLost, mayReportLostSession } from './lost-session.js'
import {
  CANCELLED,
  type Failure,
  type Outgoing,
  type ServerCredentials,
  type Transport,
  type TransportEvents,
  type TransportResources,
} from './transport.js'

/**
 * The wait before a stream is reopened, unless the server sets another, and the bounds on it. All are round guesses.
 */
const RECONNECT_MS = 1000
const MIN_RECONNECT_MS = 50
const MAX_RECONNECT_MS = 30_000
/** Limits the `DELETE` that ends a session. It is short because the gateway's shutdown waits for it. */
const DELETE_TIMEOUT_MS = 1000
/**
 * Limits the wait for a notification or a reply to be accepted, since no caller could cancel it. It is a round guess.
 */
const ACCEPT_TIMEOUT_MS = 30_000
/** A server's own address needs one redirect at most, and a proxy in front of it another. */
const MAX_REDIRECTS = 5
/** Limits the wait for a probe's answer, and for the other requests of a lost session to get theirs. A round guess. */
const LOST_SESSION_WAIT_MS = 5000
/** The id of the request that tests a session. The ids of other requests are numbers. */
const PROBE_ID = '"metegate-probe"'
const PROBE: Outgoing = { id: PROBE_ID, text: requestText(PROBE_ID, 'tools/list', new Map()) }
const SESSION_LOST: Failure = { failure: 'lost its session', sent: 'no' }
const UNANSWERED: Failure = { failure: 'ended its reply without an answer', sent: 'maybe' }

export type HttpEndpoint = Required<Pick<ToolServerConfig, 'url' | 'headers'>> & { credentials?: ServerCredentials }

/** One logical stream of events, which a legacy server may spread over several connections. Cancelling closes it. */
class ResponseStream extends Cancellation {
  /** `IndexedSet` keeps this member's position here. */
  indexInSet = 0
  lastEventId: string | undefined
  retryMs = RECONNECT_MS
  /** The latest response that has carried the stream. */
  response: MessageResponseHandler | undefined
  /** An error in a successful response, which is held back since it may only say that the session is lost. */
  heldError: string | undefined
  /** Resolves when a `POST` has got all that it will get. */
  posted: Promise<Failure> | undefined
  /** Whether the server has turned the request away for its session. */
  isLost = false
  isResumed = false

  /** `id` names the request whose reply is due on this stream. A legacy session's own stream has none. */
  constructor(readonly id?: string) {
    super()
  }

  waitToReconnect(failures = 0): Promise<void> {
    const waitMs = backoffMs(failures, { firstMs: Math.max(this.retryMs, MIN_RECONNECT_MS), maxMs: MAX_RECONNECT_MS })
    return this.until(sleep(waitMs, undefined, { ref: false }))
  }
}

/** The Streamable HTTP transport, of both eras. No redirect leads to another origin: the headers hold credentials. */
export class HttpTransport implements Transport {
  readonly isHttp = true
  private url: URL
  private readonly streams = new IndexedSet<ResponseStream>()
  /** The headers of a legacy session: its id and its protocol version. */
  private readonly sessionHeaders: Record<string, string> = {}

  constructor(
    private readonly endpoint: HttpEndpoint,
    private readonly resources: TransportResources,
    private readonly events: TransportEvents,
  ) {
    this.url = new URL(endpoint.url)
  }

  async send(message: Outgoing): Promise<void> {
    const stream = new ResponseStream(message.id)
    this.streams.add(stream)
    stream.posted = this.post(message, stream)
    const failure = await stream.posted
    stream.isLost = failure === SESSION_LOST
    if (stream.isLost) await this.closeLostSession()
    else this.end(stream, failure)
  }

  abandon(id: string): void {
    for (const stream of this.streams.all()) if (stream.id === id && this.streams.delete(stream)) stream.cancel()
  }

  established(version: string): void {
    this.sessionHeaders['mcp-protocol-version'] = version
    void this.listen(new ResponseStream())
  }

  async close(): Promise<void> {
    for (const stream of this.streams.all()) stream.cancel()
    if (this.sessionHeaders['mcp-session-id'] === undefined) return
    // A server that does not get the `DELETE` will drop the session in its own time.
    const stream = new ResponseStream()
    await withTimeout(DELETE_TIMEOUT_MS, this.exchange('DELETE', this.sessionHeaders, stream))
    stream.cancel()
  }

  private end(stream: ResponseStream, failure: Failure): void {
    if (this.streams.delete(stream) && stream.id !== undefined) this.events.ended(stream.id, failure)
  }

  /** Requests that are still on their way get their answers first, so that each is known not to have run. */
  private async closeLostSession(): Promise<void> {
    const unanswered = this.streams.all().filter(({ response }) => !response?.status || response.status >= 300)
    const suspect = this.streams.all().filter(({ heldError }) => heldError !== undefined)
    await withTimeout(LOST_SESSION_WAIT_MS, Promise.all([...unanswered, ...suspect].map(({ posted }) => posted)))
    for (const stream of this.streams.all()) if (stream.isLost) this.end(stream, SESSION_LOST)
    this.events.closed(SESSION_LOST.failure)
  }

  /** Where an answer leaves doubt, this asks for the tools. Some servers exit on a `ping`. */
  private async hasLostSession(answer: ErrorAnswer): Promise<boolean> {
    const verdict = isSessionLost(answer)
    if (verdict !== 'perhaps') return verdict === 'yes'
    const stream = new ResponseStream(PROBE_ID)
    const headers = { 'content-type': 'application/json', ...this.sessionHeaders }
    const probing = this.exchange('POST', headers, stream, PROBE.text)
    const response = await withTimeout(LOST_SESSION_WAIT_MS, probing)
    stream.cancel()
    return response !== undefined && !('failure' in response) && isSameAnswer(answer, answerOf(response, stream))
  }

  /** Resolves when no more messages can come, with the failure to report if the reply was not among them. */
  private async post({ text, headers: modernHeaders, meta }: Outgoing, stream: ResponseStream): Promise<Failure> {
    const headers: Record<string, string> = {
      'content-type': 'application/json',
      ...(modernHeaders ?? this.sessionHeaders),
    }
    for (const [name, value] of traceIn((name) => stringOf(meta?.get(name)))) headers[name] = value
    const response = await this.exchange('POST', headers, stream, text)
    if ('failure' in response) return response
    const { status } = response
    const errorBody = stream.heldError ?? response.errorBody
    if (status < 300 && errorBody === '') {
      if (modernHeaders === undefined) await this.resume(stream)
      return UNANSWERED
    }
    if ('mcp-session-id' in headers && (await this.hasLostSession(answerOf(response, stream)))) return SESSION_LOST
    if (errorBody !== '') this.events.message(errorBody, stream.id)
    if (status >= 300 && status < 400 && status !== 303) {
      return {
        failure: `answered with HTTP ${status}, a redirect to another origin or in a circle`,
        sent: 'no',
        status,
      }
    }
    return { failure: `answered with HTTP ${status}`, sent: status < 500 ? 'yes' : 'maybe', status }
  }

  /** Since 2025-11-25 a server may hang up on a request that it is still working on, to be polled for the rest. */
  private async resume(stream: ResponseStream): Promise<void> {
    while (stream.lastEventId !== undefined && stream.id !== undefined && this.events.awaits(stream.id)) {
      stream.isResumed = true
      await stream.waitToReconnect()
      if ((await this.get(stream)) !== 200) return
    }
  }

  /** Keeps a legacy session's stream open, for messages that belong to no request. */
  private async listen(stream: ResponseStream): Promise<void> {
    this.streams.add(stream)
    for (let failures = 0, wasOpen = false; !stream.cancelled; ) {
      const status = await this.get(stream)
      wasOpen ||= stream.response?.status === 200
      // Clients that only listen send no request that would find the session lost.
      if (wasOpen && (status === 400 || status === 404)) await this.send(PROBE)
      if (status !== undefined && status !== 200 && status < 500) break
      failures = status === 200 ? 0 : failures + 1
      await stream.waitToReconnect(failures)
    }
    this.streams.delete(stream)
  }

  /** Reopens a stream and reads it to its end. Returns the status, unless the response broke off. */
  private async get(stream: ResponseStream): Promise<number | undefined> {
    const headers = stream.lastEventId
      ? { 'last-event-id': stream.lastEventId, ...this.sessionHeaders }
      : this.sessionHeaders
    const response = await this.exchange('GET', headers, stream)
    return 'failure' in response ? undefined : response.status
  }

  private receive(message: string, stream: ResponseStream): void {
    const mayBeRefused = stream.id !== undefined && !stream.isResumed && 'mcp-session-id' in this.sessionHeaders
    if (mayBeRefused && mayReportLostSession(message)) {
      stream.heldError = message
      stream.response?.dismiss()
      return
    }
    this.events.message(message, stream.id)
    // Some servers answer a request on the session's stream, and leave the request's own open.
    for (const { id, response } of stream.id === undefined ? this.streams.all() : [stream]) {
      if (id !== undefined && !this.events.awaits(id)) response?.dismiss()
    }
  }

  /** Sends a request with the server's token. It follows redirects, and tries once more with a renewed token. */
  private async exchange(
    method: string,
    headers: Record<string, string>,
    stream: ResponseStream,
    text?: string,
  ): Promise<MessageResponseHandler | Failure> {
    const { credentials } = this.endpoint
    let { url } = this
    for (let redirects = 0, isRetry = false; ; ) {
      const token = credentials && (await credentials.token())
      if (typeof token === 'object') return token
      const authorized = token === undefined ? headers : { ...headers, authorization: `Bearer ${token}` }
      const response = await this.request(method, url, authorized, stream, text)
      if ('failure' in response) return response
      const { status } = response
      const target = redirects++ < MAX_REDIRECTS ? redirectWithinOrigin(url, response) : undefined
      if (target !== undefined) {
        // A server that only adds or drops a final slash will always do so, whatever its status says.
        if (url === this.url && (status === 301 || status === 308 || differsBySlash(url, target))) this.url = target
        url = target
        continue
      }
      if (status < 300 && stream.id !== undefined) credentials?.onAccepted?.()
      if (credentials === undefined || method === 'DELETE' || (status !== 401 && status !== 403)) return response
      const header = headerIn(response.headers, 'www-authenticate')
      // Some servers answer 401 for a session that they do not know.
      if (header === undefined && 'mcp-session-id' in headers && isSessionLost(response) !== 'no') return response
      const verdict = await credentials.onRejected({ status, header, token, isRetry })
      if (verdict !== 'retry') return verdict ?? response
      isRetry = true
    }
  }

  private request(
    method: string,
    { origin, pathname, search }: URL,
    extraHeaders: Record<string, string>,
    stream: ResponseStream,
    text?: string,
  ): Promise<MessageResponseHandler | Failure> {
    const path = pathname + search
    const headers: HeaderList = []
    const all = { accept: 'application/json, text/event-stream', ...this.endpoint.headers, ...extraHeaders }
    for (const header of Object.entries(all)) headers.push(...header)
    const body = text === undefined ? null : Buffer.from(text)
    return new Promise((done) => {
      if (stream.cancelled) return done(CANCELLED)
      const wantsMessages = method === 'GET' || stream.id !== undefined
      const receiver: MessageReceiver = {
        wantsMessages,
        session: (id) => {
          // Only a modern request has `Mcp-Method`, and the modern era has no sessions.
          if (!('mcp-method' in extraHeaders)) this.sessionHeaders['mcp-session-id'] ??= id
        },
        message: (message) => this.receive(message, stream),
        abort: () => transfer.abort(),
        done,
      }
      const response = new MessageResponseHandler(stream, receiver, this.resources)
      const headersTimeoutMs = wantsMessages ? 0 : ACCEPT_TIMEOUT_MS
      const call: UpstreamRequest = { addressPolicy: 'private', origin, method, path, headers, body, headersTimeoutMs }
      const transfer = this.resources.httpClient.send(call, response)
      stream.response = response
      stream.onCancel = () => response.abort(CANCELLED)
    })
  }
}

function answerOf({ status, errorText }: MessageResponseHandler, { heldError }: ResponseStream): ErrorAnswer {
  return { status, errorText: heldError ?? errorText }
}

/** Where a redirect leads, unless that is another origin. A 303 is not followed: it says that the request was taken. */
function redirectWithinOrigin(from: URL, { status, headers }: MessageResponseHandler): URL | undefined {
  const location = REDIRECT_STATUSES.includes(status) && status !== 303 ? headerIn(headers, 'location') : undefined
  const target = location === undefined ? undefined : resolveHttpUrl(location, from.href)
  // A server behind a proxy that ends TLS takes itself for plain HTTP. The request stays on HTTPS.
  if (target?.host === from.host && from.protocol === 'https:') target.protocol = 'https:'
  return target?.origin === from.origin ? target : undefined
}

function differsBySlash(one: URL, other: URL): boolean {
  return one.search === other.search && one.pathname.replace(/\/$/, '') === other.pathname.replace(/\/$/, '')
}
