import { canonicalJson, foldCase, type Json, JsonNumber, JsonObject, readJson } from '../../../grants/json.js'
import { Refusal } from '../../../grants/refusal.js'
import type { JsonRpcReply } from '../protocol/protocol.js'
import { fieldsOf, MAX_MEMBERS, type RawJsonObject, stringOf } from '../protocol/raw-json.js'

const MAX_BATCH = 100
const UTF8 = new TextDecoder('utf-8', { fatal: true })

/** A client's JSON-RPC message. `checked` and the raw parts are two views of one strictly read text. */
export interface JsonRpcMessage {
  /** As JSON text, so that a large number comes back digit for digit. */
  id: string | undefined
  method: string | undefined
  /** Without `_meta`. */
  params: RawJsonObject
  meta: RawJsonObject
  /** The params, for rules to read. */
  checked: JsonObject
  /** If the message answers a question. */
  reply: JsonRpcReply | undefined
}

export type JsonRpcRequest = JsonRpcMessage & { id: string; method: string }

/** The members that we judge a request by. Lenient servers would take `Arguments` for `arguments`, and we would not. */
const JUDGED = new Map(
  ['name', 'arguments', 'uri', 'ref', 'taskId', 'requestState', '_meta'].map((key) => [foldCase(key), key]),
)

export function textOf(body: Buffer): string | Refusal {
  try {
    return UTF8.decode(body)
  } catch {
    return new Refusal('ambiguous_request', 'The body is not valid UTF-8.')
  }
}

/** One message, or an array of them for a batch, which 2025-03-26 allows. */
export function readMessages(text: string): JsonRpcMessage | JsonRpcMessage[] | Refusal {
  const json = readJson(text)
  if (json instanceof Refusal) return json
  if (!Array.isArray(json)) return readMessage(json, text)
  if (json.length === 0 || json.length > MAX_BATCH) return invalid(`A batch has from 1 to ${MAX_BATCH} messages.`)
  const batch = json.map((item) => readMessage(item, text))
  return batch.find((item) => item instanceof Refusal) ?? batch.flatMap((item) => (item instanceof Refusal ? [] : item))
}

/** A tool call that the strict reader refused, so that its model can be told why in a result. */
export function refusedCall(text: string): Pick<JsonRpcRequest, 'id' | 'method'> | undefined {
  try {
    const fields = fieldsOf(text.trim())
    const id = fields.get('id') ?? ''
    return stringOf(fields.get('method')) === 'tools/call' && isId(readJson(id))
      ? { id, method: 'tools/call' }
      : undefined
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
  const checked = json.get('params') ?? new JsonObject()
  if (id !== undefined && !isId(id)) return invalid('An id is a string or a number.')
  if (method === undefined ? id === undefined : typeof method !== 'string') return invalid('A message needs a method.')
  if (!(checked instanceof JsonObject)) return invalid('The params of a message are an object.')
  const parts = [checked, checked.get('_meta'), json.get('result'), json.get('error')]
  if (parts.some((part) => part instanceof JsonObject && part.size > MAX_MEMBERS)) {
    return new Refusal('too_large', `The params of a message are past the limit of ${MAX_MEMBERS} members.`)
  }
  for (const key of checked.keys()) {
    const judged = JUDGED.get(foldCase(key)) ?? key
    if (judged !== key)
      return new Refusal('ambiguous_request', `The key "${key}" differs from "${judged}" only by case.`)
  }

  const params = membersOf(checked, text)
  params.delete('_meta')
  return {
    id: id === undefined ? id : canonicalJson(id),
    method: typeof method === 'string' ? method : undefined,
    params,
    meta: membersOf(checked.get('_meta'), text),
    checked,
    reply: method === undefined ? answerIn(json, text) : undefined,
  }
}

function isId(value: unknown): boolean {
  return typeof value === 'string' || value instanceof JsonNumber
}

function answerIn(message: JsonObject, text: string): JsonRpcReply {
  const error = message.get('error') ?? null
  return error === null ? { result: membersOf(message.get('result'), text) } : { error: membersOf(error, text) }
}

function membersOf(value: Json | undefined, text: string): RawJsonObject {
  return fieldsOf(value instanceof JsonObject ? text.slice(value.start, value.end) : undefined)
}

function invalid(detail: string): Refusal {
  return new Refusal('invalid_request', detail)
}
