/** The door's inner terms. Each era has an adapter to them on the client's side and on the server's. */
import type { Lineage } from '../../gate/callers.js'
import type { Capabilities } from './capabilities.js'
import type { Era, Reply } from './protocol.js'
import type { Fields } from './raw-json.js'
import type { Cancellation } from './waiting.js'

export interface Client {
  era: Era
  version: string
  capabilities: Capabilities
  /** Its `Implementation`, as JSON text. */
  info: string | undefined
}

/** Where what a server says during a call goes. */
export interface Recipient {
  readonly grant: Lineage
  readonly client: Client
  /** The same for calls that can take each other's questions and logs: those of one legacy session. */
  readonly party: object
  readonly logLevel: string | undefined
  readonly wantsProgress: boolean
  notify(method: string, params: Fields): void
  /** Puts the server's questions (`inputRequests`) to the client. A result holds the answers, by the same keys. */
  ask(questions: Fields, withdrawn: Cancellation): Promise<Reply>
}

export interface Call {
  method: string
  /** Without `_meta`. */
  params: Fields
  /** The part of `_meta` that is not the protocol's own. */
  meta: Fields
  recipient: Recipient
  cancellation: Cancellation
}

/** A client with a stream open for what servers say outside any call. */
export interface Watcher {
  readonly grant: Lineage
  readonly client: Client
  readonly uris: ReadonlySet<string>
  notify(method: string, params: Fields): void
  /** Only a legacy session can be asked something outside a call. */
  readonly ask: Recipient['ask'] | undefined
}
