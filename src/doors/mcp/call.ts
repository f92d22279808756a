/** The door's inner terms. Each era has an adapter to them on the client's side and on the server's. */

import type { Cancellation } from '../../async/cancellation.js'
import type { Lineage } from '../../gate/lineage.js'
import type { Capabilities } from './protocol/capabilities.js'
import type { Era, JsonRpcReply } from './protocol/protocol.js'
import type { RawJsonObject } from './protocol/raw-json.js'

export interface McpClientInfo {
  era: Era
  version: string
  capabilities: Capabilities
  /** Its `Implementation`, as JSON text. */
  info: string | undefined
}

/** Where what a server says during a call goes. */
export interface CallContext {
  readonly grant: Lineage
  readonly client: McpClientInfo
  /** The same for calls that can take each other's questions and logs: those of one legacy session. */
  readonly party: object
  readonly logLevel: string | undefined
  readonly wantsProgress: boolean
  notify(method: string, params: RawJsonObject): void
  /** Puts the server's questions (`inputRequests`) to the client. A result holds the answers, by the same keys. */
  ask(questions: RawJsonObject, withdrawn: Cancellation): Promise<JsonRpcReply>
}

export interface McpCall {
  method: string
  /** Without `_meta`. */
  params: RawJsonObject
  /** The part of `_meta` that is not the protocol's own. */
  meta: RawJsonObject
  recipient: CallContext
  cancellation: Cancellation
}

/** A client with a stream open for what servers say outside any call. */
export interface Watcher {
  readonly grant: Lineage
  readonly client: McpClientInfo
  readonly uris: ReadonlySet<string>
  notify(method: string, params: RawJsonObject): void
  /** Only a legacy session can be asked something outside a call. */
  readonly ask: CallContext['ask'] | undefined
}
