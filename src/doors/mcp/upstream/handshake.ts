import type { McpClientInfo } from '../call.js'
import { type Capabilities, readCapabilities } from '../protocol/capabilities.js'
import { modernHeaders } from '../protocol/mirrored-headers.js'
import {
  type Era,
  type JsonRpcReply,
  LATEST_LEGACY_VERSION,
  META,
  MODERN_VERSION,
  OUR_INFO,
} from '../protocol/protocol.js'
import { fieldsOf, itemsOf, type RawJsonObject, stringOf } from '../protocol/raw-json.js'
import type { JsonRpcClient } from './json-rpc.js'
import type { Failure } from './transport/transport.js'

/** What a server said of itself, and the era in which it said it. */
export interface ServerInfo {
  era: Era
  capabilities: Capabilities
  instructions: string | undefined
  /** Its `Implementation`, as JSON text. */
  info: string | undefined
}

/** What a modern request says of its client in `_meta`. */
export function envelope(client: McpClientInfo, capabilities: Capabilities, meta?: RawJsonObject): RawJsonObject {
  return new Map(meta)
    .set(META.version, `"${MODERN_VERSION}"`)
    .set(META.capabilities, JSON.stringify(capabilities))
    .set(META.clientInfo, client.info ?? OUR_INFO)
}

export async function discover(peer: JsonRpcClient, client: McpClientInfo): Promise<ServerInfo | Failure> {
  const method = 'server/discover'
  const headers = modernHeaders([['mcp-method', method]])
  const reply = await peer.request({ method, params: new Map(), meta: envelope(client, {}), headers })
  if (!('result' in reply)) return asFailure(method, reply)
  const { result } = reply
  if (!itemsOf(result.get('supportedVersions')).map(stringOf).includes(MODERN_VERSION)) {
    return { failure: `does not speak ${MODERN_VERSION}`, sent: 'no' }
  }
  return serverInfo('modern', result, fieldsOf(result.get('_meta')).get(META.serverInfo))
}

export async function initialize(
  peer: JsonRpcClient,
  client: McpClientInfo,
  told: Capabilities,
): Promise<ServerInfo | Failure> {
  const wanted = client.era === 'legacy' ? client.version : LATEST_LEGACY_VERSION
  const params = new Map([
    ['protocolVersion', JSON.stringify(wanted)],
    ['capabilities', JSON.stringify(told)],
    ['clientInfo', client.info ?? OUR_INFO],
  ])
  const reply = await peer.request({ method: 'initialize', params, meta: new Map() })
  if (!('result' in reply)) return asFailure('initialize', reply)
  await peer.established(stringOf(reply.result.get('protocolVersion')) ?? wanted)
  return serverInfo('legacy', reply.result, reply.result.get('serverInfo'))
}

/** For a request of our own, an error is one more way to have no answer. */
export function asFailure(method: string, reply: Exclude<JsonRpcReply, { result: RawJsonObject }> | Failure): Failure {
  if ('failure' in reply) return reply
  return { failure: `refused ${method} (${stringOf(reply.error.get('message'))})`, sent: 'no' }
}

function serverInfo(era: Era, result: RawJsonObject, info: string | undefined): ServerInfo {
  const capabilities = readCapabilities(result.get('capabilities'))
  return { era, capabilities, info, instructions: stringOf(result.get('instructions')) }
}
