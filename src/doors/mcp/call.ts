/** The door's inner terms. Each era has an adapter to them on the client's side and on the server's. */
import type { Capabilities } from './capabilities.js'
import type { Era, Reply } from './protocol.js'
import type { Fields } from './raw-json.js'

export interface Client {
  era: Era
  version: string
  capabilities: Capabilities
  /** Its `Implementation`, as JSON text. */
  info: string | undefined
}

/** Where what a server says during a call goes. */
export interface Recipient {
  readonly client: Client
  /** Equal for calls of the same caller: a legacy session, or else a grant. */
  readonly party: string
  readonly logLevel: string | undefined
  readonly wantsProgress: boolean
  notify(method: string, params: Fields): void
  /** Puts the server's questions (`inputRequests`) to the client. A result holds the answers, by the same keys. */
  ask(questions: Fields, withdrawn?: AbortSignal): Promise<Reply>
}

export interface Call {
  method: string
  /** Without `_meta`. */
  params: Fields
  /** The part of `_meta` that is not the protocol's own. */
  meta: Fields
  recipient: Recipient
}

/** A client with a stream open for what servers say outside any call. */
export interface Watcher {
  readonly grant: string
  readonly uris: ReadonlySet<string>
  notify(method: string, params: Fields): void
  /** Only a legacy session can be asked something outside a call. */
  readonly recipient: Recipient | undefined
}
