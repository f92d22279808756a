import type { HttpClient } from '../../../../http/client/client.js'
import { ReplyMemory } from '../../../../http/reply-memory.js'
import { Lingering } from '../lingering.js'

/** The largest message that a server may send. */
export const MAX_REPLY_BYTES = 64 * 2 ** 20
export const TOO_LARGE = `sent a message over the limit of ${MAX_REPLY_BYTES / 2 ** 20} MiB`
export const STALLED = 'stalled in the middle of a large message while other replies waited for memory'

/** What all the wires of a process share. */
export interface WireResources {
  httpClient: HttpClient
  memory: ReplyMemory
  lingering: Lingering
}

export function wireResources(httpClient: HttpClient, memory = new ReplyMemory()): WireResources {
  return { httpClient, memory, lingering: new Lingering() }
}

/** A request that got no reply, and whether the server may have acted on it. */
export interface Failure {
  /** Completes the sentence "The server ...". */
  failure: string
  /** `yes` if an HTTP server turned it down. */
  sent: 'no' | 'maybe' | 'yes'
  /** The status, when an HTTP server answered with something other than a reply. */
  status?: number
  /** Nothing is wrong but a lack of room, so waiting may help. */
  atCapacity?: true
}

export const NOT_CALLED: Failure = { failure: 'was not called', sent: 'no' }
export const CANCELLED: Failure = { failure: 'was told to cancel the call', sent: 'maybe' }

export interface Outgoing {
  text: string
  /** For a request, its id as JSON text. */
  id?: string
  /** Only a modern message has these. */
  headers?: Record<string, string>
  /** Of a request. HTTP repeats its trace context as headers. */
  meta?: ReadonlyMap<string, string>
}

export interface TransportEvents {
  /** `during` is the id of the request on whose stream the message came, where the transport can tell. */
  message(text: string, during?: string): void
  /** No more will come for this request. It may have had its reply already. */
  ended(id: string, failure: Failure): void
  awaits(id: string): boolean
  closed(reason: string): void
}

/** Carries JSON-RPC messages to and from one server. */
export interface Transport {
  /** If so, it sends headers, and knows which request a server's message belongs to. */
  readonly isHttp: boolean
  /** True while all of the server's output waits for memory, so that its silence is not its own. */
  readonly isPaused?: boolean
  /** May return a promise for the message's delivery, where a later one could overtake it. It never rejects. */
  send(message: Outgoing): Promise<void> | undefined
  /** Stops waiting for a request. That alone tells a modern server to cancel it. */
  abandon?(id: string): void
  /** A legacy handshake has agreed on this revision. */
  established?(version: string): void
  close(): Promise<void>
}

export function isFailure(value: object): value is Failure {
  return 'failure' in value
}
