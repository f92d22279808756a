/** The types in which `downstream/` and `upstream/` meet. They are the same for both eras of the protocol. */
import type { Cancellation } from '../../async/cancellation.js'
import type { Lineage } from '../../gate/lineage.js'
import type { McpClientInfo } from './protocol/capabilities.js'
import type { JsonRpcReply } from './protocol/json-rpc.js'
import type { RawJsonObject } from './protocol/raw-json.js'

/** A client, as something that a server's notifications and input requests can be delivered to. */
export interface MessageRecipient {
  readonly grant: Lineage
  readonly client: McpClientInfo
  notify(method: string, params: RawJsonObject): void
  /**
   * Passes a server's input requests (elicitation, sampling or roots) to the client. The result holds the client's
   * responses under the same keys. A modern client's notification stream lacks this, since it cannot carry requests.
   */
  requestInput?(inputRequests: RawJsonObject, cancellation: Cancellation): Promise<JsonRpcReply>
}

/** Receives what a server sends during one call. */
export interface CallContext extends Required<MessageRecipient> {
  /**
   * Calls with the same key may receive each other's logs and input requests. Only a legacy session's calls share one.
   */
  readonly callerKey: object
  readonly logLevel: string | undefined
  readonly wantsProgress: boolean
}

/** Receives what a server sends outside any call, for a client that has a notification stream open. */
export interface Watcher extends MessageRecipient {
  /** The resources of this server to which the client has subscribed. */
  readonly uris: ReadonlySet<string>
}

/** A client's request as it goes to a server. */
export interface McpCall {
  method: string
  /** The params, without `_meta`. */
  params: RawJsonObject
  /** The members of `_meta` that are meant for the server, such as the trace context. */
  meta: RawJsonObject
  context: CallContext
  cancellation: Cancellation
}
