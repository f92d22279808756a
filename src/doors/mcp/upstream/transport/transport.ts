import type { HttpClient } from '../../../../http/client/client.js'
import { ReplyMemory } from '../../../../http/reply-memory.js'
import type { JsonRpcReply } from '../../protocol/json-rpc.js'

/** Limits one message of a server. The value is a round guess that leaves room for a large file in base64. */
export const MAX_REPLY_BYTES = 64 * 2 ** 20
export const TOO_LARGE = `sent a message over the limit of ${MAX_REPLY_BYTES / 2 ** 20} MiB`
export const STALLED = 'stalled in the middle of a large message while other replies waited for memory'

/** What all the transports of a process share. */
export interface TransportResources {
  httpClient: HttpClient
  memory: ReplyMemory
  /** A function that closes each HTTP response that is open but no longer needed, with the oldest first. */
  lingering: (() => void)[]
}

export function transportResources(httpClient: HttpClient, memory = new ReplyMemory()): TransportResources {
  return { httpClient, memory, lingering: [] }
}

/** Says why a request got no reply, and whether the server may have acted on it. */
export interface Failure {
  /** The reason, which completes the sentence "The server ...". */
  failure: string
  /** Whether the request reached the server. It is `yes` only if an HTTP server rejected the request. */
  sent: 'no' | 'maybe' | 'yes'
  /** The status, if an HTTP server responded with something other than a JSON-RPC reply. */
  status?: number
  /** The server is healthy but all of its instances are in use, so waiting may help. */
  atCapacity?: true
  /** Only `metegate login` can cure this. */
  needsLogin?: true
}

/** A 401 or a 403 from an HTTP server. */
export interface Rejection {
  status: number
  /** The response's `WWW-Authenticate`. */
  header: string | undefined
  /** The token that the request carried. */
  token: string | undefined
  /** Whether the request had been rejected once already. */
  isRetry: boolean
}

/** Supplies the bearer token for an HTTP server. No method rejects. */
export interface ServerCredentials {
  /** Resolves to undefined if there is no token, since the server may need none. */
  token(): Promise<string | undefined | Failure>
  /** Resolves to `retry` if there is now a better token, and to undefined if the rejection is not about the token. */
  onRejected(rejection: Rejection): Promise<'retry' | Failure | undefined>
  onAccepted?(): void
}

export type ReplyOrFailure = JsonRpcReply | Failure

export const NOT_CALLED: Failure = { failure: 'was not called', sent: 'no' }
export const CANCELLED: Failure = { failure: 'was told to cancel the call', sent: 'maybe' }

/** A JSON-RPC message for a server. */
export interface Outgoing {
  text: string
  /** The id as JSON text, if the message is a request. */
  id?: string
  /** The headers that mirror the body. Only a modern message has them. */
  headers?: Record<string, string>
  /** A request's `_meta`. The HTTP transport repeats its trace context as headers. */
  meta?: ReadonlyMap<string, string>
}

/** What a transport reports to its owner. */
export interface TransportEvents {
  /** `requestId` names the request on whose response stream the message came. Only HTTP can tell that. */
  message(text: string, requestId?: string): void
  /** Nothing more will come for this request. The failure applies only if the request has had no reply. */
  ended(id: string, failure: Failure): void
  /** Whether this request still waits for its reply. */
  awaits(id: string): boolean
  closed(reason: string): void
}

/** Carries JSON-RPC messages to and from one server. */
export interface Transport {
  readonly isHttp: boolean
  /** True while the server's output is not being read for lack of memory, so that silence is not the server's fault. */
  readonly isPaused?: boolean
  /** If a later message could overtake this one, returns a promise for its delivery. The promise never rejects. */
  send(message: Outgoing): Promise<void> | undefined
  /** Closes a request's response stream. That alone tells a modern HTTP server to cancel the request. */
  abandon?(id: string): void
  /** Is called when a legacy handshake has agreed on this revision. */
  established?(version: string): void
  /** Resolves once the process or the HTTP session has ended. */
  close(): Promise<void>
}
