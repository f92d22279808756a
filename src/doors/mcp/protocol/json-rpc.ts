/** Builds JSON-RPC 2.0 messages. An `id` is always JSON text here, so that it goes back exactly as it came. */
import { fieldsFrom, objectText, type RawJsonObject } from './raw-json.js'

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
  /** This code is Metegate's own, so it lies outside the range that JSON-RPC reserves. */
  refused: -31403,
} as const

export type JsonRpcError = { error: RawJsonObject }
export type JsonRpcReply = { result: RawJsonObject } | JsonRpcError

export function errorReply(code: number, message: string, data?: unknown): JsonRpcError {
  return { error: fieldsFrom({ code, message, data }) }
}

export function resultReply(result: object = {}): { result: RawJsonObject } {
  return { result: fieldsFrom(result) }
}

/** The reply's result or its error, whichever it has. */
export function bodyOf(reply: JsonRpcReply): RawJsonObject {
  return 'result' in reply ? reply.result : reply.error
}

export function errorCode(reply: JsonRpcReply): number | undefined {
  return 'error' in reply ? Number(reply.error.get('code')) : undefined
}

export function replyText(id: string, reply: JsonRpcReply): string {
  return `{"jsonrpc":"2.0","id":${id},"${'result' in reply ? 'result' : 'error'}":${objectText(bodyOf(reply))}}`
}

export function requestText(id: string, method: string, params: RawJsonObject): string {
  return `{"jsonrpc":"2.0","id":${id},"method":${JSON.stringify(method)},"params":${objectText(params)}}`
}

export function notificationText(method: string, params: RawJsonObject = new Map()): string {
  return `{"jsonrpc":"2.0","method":${JSON.stringify(method)},"params":${objectText(params)}}`
}
