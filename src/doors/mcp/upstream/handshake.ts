/** The two handshakes with a server: `server/discover` in the modern era, and `initialize` in the legacy one. */
import { type Capabilities, type McpClientInfo, readCapabilities } from '../protocol/capabilities.js'
import type { JsonRpcError } from '../protocol/json-rpc.js'
import { modernHeaders } from '../protocol/mirrored-headers.js'
import { type Era, LATEST_LEGACY_VERSION, META, MODERN_VERSION, OUR_INFO } from '../protocol/protocol.js'
import { fieldsOf, itemsOf, type RawJsonObject, stringOf } from '../protocol/raw-json.js'
import type { JsonRpcClient } from './json-rpc-client.js'
import type { Failure } from './transport/transport.js'

/** What a server said about itself in a handshake, and the era of that handshake. */
export interface ServerInfo {
  era: Era
  capabilities: Capabilities
  instructions: string | undefined
  /** The server's `Implementation` object, as JSON text. */
  info: string | undefined
}

/** A copy of `meta`, with the members by which every modern request describes its client. */
export function modernMeta(client: McpClientInfo, capabilities: Capabilities, meta?: RawJsonObject): RawJsonObject {
  return new Map(meta)
    .set(META.version, `"${MODERN_VERSION}"`)
    .set(META.capabilities, JSON.stringify(capabilities))
    .set(META.clientInfo, client.info ?? OUR_INFO)
}

export async function discover(rpc: JsonRpcClient, client: McpClientInfo): Promise<ServerInfo | Failure> {
  const method = 'server/discover'
  const headers = modernHeaders([['mcp-method', method]])
  const reply = await rpc.request({ method, meta: modernMeta(client, {}), headers })
  if (!('result' in reply)) return asFailure(method, reply)
  const { result } = reply
  if (!itemsOf(result.get('supportedVersions')).map(stringOf).includes(MODERN_VERSION)) {
    return { failure: `does not speak ${MODERN_VERSION}`, sent: 'no' }
  }
  return readServerInfo('modern', result, fieldsOf(result.get('_meta')).get(META.serverInfo))
}

export async function initialize(
  rpc: JsonRpcClient,
  client: McpClientInfo,
  capabilities: Capabilities,
): Promise<ServerInfo | Failure> {
  const version = client.era === 'legacy' ? client.version : LATEST_LEGACY_VERSION
  const params = new Map([
    ['protocolVersion', JSON.stringify(version)],
    ['capabilities', JSON.stringify(capabilities)],
    ['clientInfo', client.info ?? OUR_INFO],
  ])
  const reply = await rpc.request({ method: 'initialize', params })
  if (!('result' in reply)) return asFailure('initialize', reply)
  const agreedVersion = stringOf(reply.result.get('protocolVersion')) ?? version
  if (rpc.closeReason === undefined) rpc.transport.established?.(agreedVersion)
  await rpc.notify('notifications/initialized')
  return readServerInfo('legacy', reply.result, reply.result.get('serverInfo'))
}

/** When the gateway makes a request of its own, it treats an error reply like any other failure. */
export function asFailure(method: string, reply: JsonRpcError | Failure): Failure {
  if ('failure' in reply) return reply
  return { failure: `refused ${method} (${stringOf(reply.error.get('message'))})`, sent: 'no' }
}

function readServerInfo(era: Era, result: RawJsonObject, info: string | undefined): ServerInfo {
  const capabilities = readCapabilities(result.get('capabilities'))
  return { era, capabilities, info, instructions: stringOf(result.get('instructions')) }
}
