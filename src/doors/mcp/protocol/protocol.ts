import { createRequire } from 'node:module'
import { fieldsFrom, objectText, type RawJsonObject } from './raw-json.js'

/** The specification's own words: `modern` revisions are stateless, `legacy` ones begin with `initialize`. */
export type Era = 'modern' | 'legacy'

export const MODERN_VERSION = '2026-07-28'
export const LATEST_LEGACY_VERSION = '2025-11-25'
export const LEGACY_VERSIONS = [LATEST_LEGACY_VERSION, '2025-06-18', '2025-03-26', '2024-11-05']

const VERSION: string = createRequire(import.meta.url)('../../../../package.json').version

export const META = {
  version: 'io.modelcontextprotocol/protocolVersion',
  capabilities: 'io.modelcontextprotocol/clientCapabilities',
  clientInfo: 'io.modelcontextprotocol/clientInfo',
  serverInfo: 'io.modelcontextprotocol/serverInfo',
  logLevel: 'io.modelcontextprotocol/logLevel',
  subscription: 'io.modelcontextprotocol/subscriptionId',
  relatedTask: 'io.modelcontextprotocol/related-task',
} as const

/** Our `Implementation`, as JSON text. */
export const OUR_INFO = JSON.stringify({ name: 'metegate', version: VERSION })

export const TASKS_EXTENSION = 'io.modelcontextprotocol/tasks'

export const ERROR = {
  parse: -32700,
  invalidRequest: -32600,
  methodNotFound: -32601,
  invalidParams: -32602,
  internal: -32603,
  legacyResourceNotFound: -32002,
  headerMismatch: -32020,
  missingCapability: -32021,
  unsupportedVersion: -32022,
  legacyUrlElicitation: -32042,
  /** Ours, so outside the range that JSON-RPC reserves. */
  refused: -31403,
} as const

export const LOG_LEVELS = ['debug', 'info', 'notice', 'warning', 'error', 'critical', 'alert', 'emergency']

export function isAtLeast(level: string | undefined, least: string): boolean {
  return LOG_LEVELS.indexOf(level ?? '') >= LOG_LEVELS.indexOf(least)
}

export function unknownLevel(): JsonRpcReply {
  return errorReply(ERROR.invalidParams, `The log level must be one of ${LOG_LEVELS.join(', ')}.`)
}

export type JsonRpcReply = { result: RawJsonObject } | { error: RawJsonObject }

export function errorReply(code: number, message: string, data?: unknown): { error: RawJsonObject } {
  return { error: fieldsFrom({ code, message, data }) }
}

export function resultReply(result: object = {}): { result: RawJsonObject } {
  return { result: fieldsFrom(result) }
}

export function bodyOf(reply: JsonRpcReply): RawJsonObject {
  return 'result' in reply ? reply.result : reply.error
}

export function errorCode(reply: JsonRpcReply): number | undefined {
  return 'error' in reply ? Number(reply.error.get('code')) : undefined
}

/** Ids and params are JSON text, here and below. */
export function replyText(id: string, reply: JsonRpcReply): string {
  return `{"jsonrpc":"2.0","id":${id},"${'result' in reply ? 'result' : 'error'}":${objectText(bodyOf(reply))}}`
}

export function requestText(id: string, method: string, params: string): string {
  return `{"jsonrpc":"2.0","id":${id},"method":${JSON.stringify(method)},"params":${params}}`
}

export function notificationText(method: string, params = '{}'): string {
  return `{"jsonrpc":"2.0","method":${JSON.stringify(method)},"params":${params}}`
}
