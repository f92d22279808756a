import { setTimeout as sleep } from 'node:timers/promises'
import { backoffMs } from '../../../../async/backoff.js'
import { Cancellation, withTimeout } from '../../../../async/cancellation.js'
import { IndexedSet } from '../../../../async/indexed-set.js'
import type { ToolServerConfig } from '../../../../config/sections/tools.js'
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
/** The SDKs' example servers use these words when they do not know a session. */
const LOST_SESSION_TEXT = /session[ -]id|server not initialized/i
/** An invalid-params or internal error shows that the server began the call, whatever its message says. */
const HANDLER_ERROR_CODE = /"code"\s*:\s*-3260[23]/
const SESSION_LOST: Failure = { failure: 'lost its session', sent: 'no' }
const UNANSWERED: Failure = { failure: 'ended its reply without an answer', sent: 'maybe' }

export type HttpEndpoint = Required<Pick<ToolServerConfig, 'url' | 'headers'>>

/** One logical stream of events, which a legacy server may spread over several connections. Cancelling closes it. */
class ResponseStream extends Cancellation {
  /** `IndexedSet` keeps this member's position here. */
  indexInSet = 0
  lastEventId: string | undefined
  retryMs = RECONNECT_MS
  /** The latest response that has carried the stream. */
  response: MessageResponseHandler | undefined

  /** `id` names the request whose reply is due on this stream. A legacy session's own stream has none. */
  constructor(readonly id?: string) {
    super()
  }

  waitToReconnect(failures = 0): Promise<void> {
    const waitMs = backoffMs(failures, { firstMs: Math.max(this.retryMs, MIN_RECONNECT_MS), maxMs: MAX_RECONNECT_MS })
    return this.until(sleep(waitMs, undefined, { ref: false }))
  }
}

/** The Streamable HTTP transport, of both eras. Redirects are not followed: the headers hold credentials. */
export class HttpTransport implements Transport {
  readonly isHttp = true
  private readonly url: URL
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
    const failure = await this.post(message, stream)
    if (this.streams.delete(stream) && stream.id !== undefined) this.events.ended(stream.id, failure)
    if (failure === SESSION_LOST) this.events.closed(failure.failure)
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
    await withTimeout(DELETE_TIMEOUT_MS, this.request('DELETE', this.sessionHeaders, stream))
    stream.cancel()
  }

  /** Resolves when no more messages can come, with the failure to report if the reply was not among them. */
  private async post({ text, headers: modernHeaders, meta }: Outgoing, stream: ResponseStream): Promise<Failure> {
    const headers: Record<string, string> = {
      'content-type': 'application/json',
      ...(modernHeaders ?? this.sessionHeaders),
    }
    for (const [name, value] of traceIn((name) => stringOf(meta?.get(name)))) headers[name] = value
    const response = await this.request('POST', headers, stream, text)
    if ('failure' in response) return response
    const { status, errorBody } = response
    if (status < 300) {
      if (modernHeaders === undefined) await this.resume(stream)
      return UNANSWERED
    }
    // A session that has gone should be a 404, but the SDKs' own examples answer 400, and servers copy them.
    const lost = status === 404 || (status === 400 && LOST_SESSION_TEXT.test(errorBody))
    if ('mcp-session-id' in headers && lost && !HANDLER_ERROR_CODE.test(errorBody)) return SESSION_LOST
    if (errorBody !== '') this.events.message(errorBody, stream.id)
    return { failure: `answered with HTTP ${status}`, sent: status < 500 ? 'yes' : 'maybe', status }
  }

  /** Since 2025-11-25 a server may hang up on a request that it is still working on, to be polled for the rest. */
  private async resume(stream: ResponseStream): Promise<void> {
    while (stream.lastEventId !== undefined && stream.id !== undefined && this.events.awaits(stream.id)) {
      await stream.waitToReconnect()
      if ((await this.get(stream)) !== 200) return
    }
  }

  /** Keeps a legacy session's stream open, for messages that belong to no request. */
  private async listen(stream: ResponseStream): Promise<void> {
    this.streams.add(stream)
    for (let failures = 0; !stream.cancelled; ) {
      const status = await this.get(stream)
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
    const response = await this.request('GET', headers, stream)
    return 'failure' in response ? undefined : response.status
  }

  private receive(message: string, stream: ResponseStream): void {
    this.events.message(message, stream.id)
    // Some servers answer a request on the session's stream, and leave the request's own open.
    for (const { id, response } of stream.id === undefined ? this.streams.all() : [stream]) {
      if (id !== undefined && !this.events.awaits(id)) response?.dismiss()
    }
  }

  private request(
    method: string,
    extraHeaders: Record<string, string>,
    stream: ResponseStream,
    text?: string,
  ): Promise<MessageResponseHandler | Failure> {
    const { origin, pathname, search } = this.url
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
