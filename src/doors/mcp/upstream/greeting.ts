import type { Client } from '../call.js'
import { type Capabilities, readCapabilities } from '../capabilities.js'
import { modernHeaders } from '../mirrored-headers.js'
import { type Era, LATEST_LEGACY_VERSION, META, MODERN_VERSION, OUR_INFO, type Reply } from '../protocol.js'
import { type Fields, fieldsOf, itemsOf, stringOf } from '../raw-json.js'
import type { Peer } from './peer.js'
import type { Failure } from './wire.js'

/** What a server said of itself, and the era in which it said it. */
export interface Greeting {
  era: Era
  capabilities: Capabilities
  instructions: string | undefined
  /** Its `Implementation`, as JSON text. */
  info: string | undefined
}

/** What a modern request says of its client in `_meta`. */
export function envelope(client: Client, capabilities: Capabilities, meta?: Fields): Fields {
  return new Map(meta)
    .set(META.version, `"${MODERN_VERSION}"`)
    .set(META.capabilities, JSON.stringify(capabilities))
    .set(META.clientInfo, client.info ?? OUR_INFO)
}

export async function discover(peer: Peer, client: Client): Promise<Greeting | Failure> {
  const method = 'server/discover'
  const headers = modernHeaders([['mcp-method', method]])
  const reply = await peer.request({ method, params: new Map(), meta: envelope(client, {}), headers })
  if (!('result' in reply)) return asFailure(method, reply)
  const { result } = reply
  if (!itemsOf(result.get('supportedVersions')).map(stringOf).includes(MODERN_VERSION)) {
    return { failure: `does not speak ${MODERN_VERSION}`, sent: 'no' }
  }
  return greeting('modern', result, fieldsOf(result.get('_meta')).get(META.serverInfo))
}

export async function initialize(peer: Peer, client: Client, told: Capabilities): Promise<Greeting | Failure> {
  const wanted = client.era === 'legacy' ? client.version : LATEST_LEGACY_VERSION
  const params = new Map([
    ['protocolVersion', JSON.stringify(wanted)],
    ['capabilities', JSON.stringify(told)],
    ['clientInfo', client.info ?? OUR_INFO],
  ])
  const reply = await peer.request({ method: 'initialize', params, meta: new Map() })
  if (!('result' in reply)) return asFailure('initialize', reply)
  await peer.established(stringOf(reply.result.get('protocolVersion')) ?? wanted)
  return greeting('legacy', reply.result, reply.result.get('serverInfo'))
}

/** For a request of our own, an error is one more way to have no answer. */
export function asFailure(method: string, reply: Exclude<Reply, { result: Fields }> | Failure): Failure {
  if ('failure' in reply) return reply
  return { failure: `refused ${method} (${stringOf(reply.error.get('message'))})`, sent: 'no' }
}

function greeting(era: Era, result: Fields, info: string | undefined): Greeting {
  const capabilities = readCapabilities(result.get('capabilities'))
  return { era, capabilities, info, instructions: stringOf(result.get('instructions')) }
}
