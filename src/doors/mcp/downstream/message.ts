import { canonicalJson, foldCase, type Json, JsonNumber, JsonObject, readJson } from '../../../grants/json.js'
import { Refusal } from '../../../grants/refusal.js'
import type { JsonRpcReply } from '../protocol/json-rpc.js'
import { fieldsOf, MAX_MEMBERS, type RawJsonObject, stringOf } from '../protocol/raw-json.js'

/** Limits the messages in a batch, whose requests all run at once. It is a round guess. */
const MAX_BATCH = 100
const UTF8 = new TextDecoder('utf-8', { fatal: true })

/** A client's JSON-RPC message. `parsedParams` and the raw parts are two views of one strictly read text. */
export interface JsonRpcMessage {
  /** The id is kept as JSON text, so that a large number comes back digit for digit. */
  id: string | undefined
  method: string | undefined
  /** The params, without `_meta`. */
  params: RawJsonObject
  meta: RawJsonObject
  /** The params as the strict reader parsed them, for rules to read. */
  parsedParams: JsonObject
  /** Set if the message is a response to an input request. */
  reply: JsonRpcReply | undefined
}

export type JsonRpcRequest = JsonRpcMessage & { id: string; method: string }

/**
 * The params by which a request is judged, by their case-folded names. A lenient server may read `Arguments` as
 * `arguments`.
 */
const JUDGED_PARAMS = new Map(
  ['name', 'arguments', 'uri', 'ref', 'taskId', 'requestState', '_meta'].map((key) => [foldCase(key), key]),
)

export function decodeUtf8(body: Buffer): string | Refusal {
  try {
    return UTF8.decode(body)
  } catch {
    return new Refusal('ambiguous_request', 'The body is not valid UTF-8.')
  }
}

/** Parses one message, or an array of them for a batch, which 2025-03-26 allows. */
export function readMessages(text: string): JsonRpcMessage | JsonRpcMessage[] | Refusal {
  const json = readJson(text)
  if (json instanceof Refusal) return json
  if (!Array.isArray(json)) return readMessage(json, text)
  if (json.length === 0 || json.length > MAX_BATCH) return invalid(`A batch has from 1 to ${MAX_BATCH} messages.`)
  const batch = json.map((item) => readMessage(item, text))
  return batch.find((item) => item instanceof Refusal) ?? batch.flatMap((item) => (item instanceof Refusal ? [] : item))
}

/** Recovers the id of a tool call that the strict reader refused, so that its model can be told why in a result. */
export function recoverToolCall(text: string): Pick<JsonRpcRequest, 'id' | 'method'> | undefined {
  try {
    const fields = fieldsOf(text.trim())
    const id = fields.get('id') ?? ''
    const method = stringOf(fields.get('method'))
    return method === 'tools/call' && isId(readJson(id)) ? { id, method } : undefined
  } catch {
    // The text is not JSON, so there is no id to answer to.
    return undefined
  }
}

export function isRequest(message: JsonRpcMessage): message is JsonRpcRequest {
  return message.id !== undefined && message.method !== undefined
}

function readMessage(json: Json, text: string): JsonRpcMessage | Refusal {
  if (!(json instanceof JsonObject) || json.get('jsonrpc') !== '2.0') {
    return invalid('A message is a JSON object with "jsonrpc": "2.0".')
  }
  const id = json.get('id')
  const method = json.get('method')
  const parsedParams = json.get('params') ?? new JsonObject()
  if (id !== undefined && !isId(id)) return invalid('An id is a string or a number.')
  if (method === undefined ? id === undefined : typeof method !== 'string') return invalid('A message needs a method.')
  if (!(parsedParams instanceof JsonObject)) return invalid('The params of a message are an object.')
  const parts = [parsedParams, parsedParams.get('_meta'), json.get('result'), json.get('error')]
  if (parts.some((part) => part instanceof JsonObject && part.size > MAX_MEMBERS)) {
    return new Refusal('too_large', `The params of a message are past the limit of ${MAX_MEMBERS} members.`)
  }
  for (const key of parsedParams.keys()) {
    const judged = JUDGED_PARAMS.get(foldCase(key)) ?? key
    if (judged !== key) {
      return new Refusal('ambiguous_request', `The key "${key}" differs from "${judged}" only by case.`)
    }
  }

  const params = membersOf(parsedParams, text)
  params.delete('_meta')
  return {
    id: id === undefined ? id : canonicalJson(id),
    method: typeof method === 'string' ? method : undefined,
    params,
    meta: membersOf(parsedParams.get('_meta'), text),
    parsedParams,
    reply: method === undefined ? readResponse(json, text) : undefined,
  }
}

function isId(value: unknown): boolean {
  return typeof value === 'string' || value instanceof JsonNumber
}

function readResponse(message: JsonObject, text: string): JsonRpcReply {
  const error = message.get('error') ?? null
  return error === null ? { result: membersOf(message.get('result'), text) } : { error: membersOf(error, text) }
}

function membersOf(value: Json | undefined, text: string): RawJsonObject {
  return fieldsOf(value instanceof JsonObject ? text.slice(value.start, value.end) : undefined)
}

function invalid(detail: string): Refusal {
  return new Refusal('invalid_request', detail)
}
