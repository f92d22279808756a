/** Decides which of a client's capabilities a server learns of, and which input requests it may therefore send. */
import type { ToolServerConfig } from '../../../config/sections/tools.js'
import { tooManyValues } from '../../../grants/json.js'
import { ERROR, errorReply, type JsonRpcError } from './json-rpc.js'
import { type Era, LATEST_LEGACY_VERSION, TASKS_EXTENSION } from './protocol.js'
import { fieldsOf, type RawJsonObject, stringOf } from './raw-json.js'

/** A client's or a server's capabilities. A capability is declared if its key is present. */
export interface Capabilities {
  [name: string]: Capabilities | undefined
}

/** What a client has said about itself, in a legacy handshake or in the `_meta` of a modern request. */
export interface McpClientInfo {
  era: Era
  version: string
  capabilities: Capabilities
  /** The client's `Implementation` object, as JSON text. */
  info?: string
}

/** A client that has made no handshake. */
export const UNKNOWN_CLIENT: McpClientInfo = { era: 'legacy', version: LATEST_LEGACY_VERSION, capabilities: {} }

/** The input requests that the operator lets a server send. Elicitation is always allowed. */
export type PermittedInputs = Pick<ToolServerConfig, 'sampling' | 'roots'>

/** This extension changes only what a server puts in its results, so the gateway needs no support for it. */
const APPS_EXTENSION = 'io.modelcontextprotocol/ui'

/** The client capability that each kind of input request needs. */
const CAPABILITY_FOR_METHOD = new Map([
  ['elicitation/create', 'elicitation'],
  ['sampling/createMessage', 'sampling'],
  ['roots/list', 'roots'],
])

/** These stand in for the capabilities of a shared server's clients, which are not known when the server starts. */
export const ALL_CLIENT_CAPABILITIES: Capabilities = { elicitation: { form: {}, url: {} }, sampling: {}, roots: {} }

/** Parses capabilities. Text that is not an object, or that holds too many values, declares none. */
export function readCapabilities(text: string | undefined): Capabilities {
  return text?.startsWith('{') && tooManyValues(text) === undefined ? JSON.parse(text) : {}
}

/** The part of a client's capabilities that the gateway can relay to a server of this era. */
export function relayedCapabilities(client: Capabilities, permitted: PermittedInputs, era: Era): Capabilities {
  const apps = client.extensions?.[APPS_EXTENSION]
  const tasks = era === 'modern' ? client.extensions?.[TASKS_EXTENSION] : undefined
  return {
    elicitation: client.elicitation,
    sampling: permitted.sampling ? client.sampling : undefined,
    roots: permitted.roots ? client.roots : undefined,
    extensions: apps || tasks ? { [APPS_EXTENSION]: apps, [TASKS_EXTENSION]: tasks } : undefined,
  }
}

/** Whether the `declared` capabilities allow every kind of input request that the `needed` ones do. */
export function includesCapabilities(declared: Capabilities, needed: Capabilities): boolean {
  for (const name of CAPABILITY_FOR_METHOD.values()) if (needed[name] && !declared[name]) return false
  return Boolean(declared.elicitation?.url || !needed.elicitation?.url)
}

/**
 * Returns an error if a server's input requests need a capability that the client lacks or the operator has not
 * allowed.
 */
export function checkInputRequests(
  client: McpClientInfo,
  permitted: PermittedInputs,
  inputRequests: RawJsonObject,
): JsonRpcError | undefined {
  const capabilities = relayedCapabilities(client.capabilities, permitted, client.era)
  for (const inputRequest of inputRequests.values()) {
    const method = stringOf(fieldsOf(inputRequest).get('method')) ?? 'an unnamed method'
    const needed = CAPABILITY_FOR_METHOD.get(method) ?? method
    if (CAPABILITY_FOR_METHOD.has(method) && capabilities[needed]) continue
    const why = client.capabilities[needed] ? 'the operator has not turned on for it' : 'the client lacks'
    const data = { requiredCapabilities: { [needed]: {} } }
    return errorReply(ERROR.missingCapability, `The server asked for ${needed}, which ${why}.`, data)
  }
  return undefined
}
