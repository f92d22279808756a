/**
 * Takes JSON apart one level at a time and leaves every value as the text it came in. Nothing is rounded or
 * re-escaped, and a result of many megabytes costs a search for its closing quote, not a parse.
 *
 * These functions do not validate, so only a server's messages come here directly. A client's request goes through
 * the strict reader in `grants/json.ts` first.
 */

import { closingQuote } from '../../../grants/json.js'

/** The members of an object: each key with the JSON text of its value. */
export type RawJsonObject = Map<string, string>

/** Limits an object or array, since a member costs far more memory than its text. The value is a round guess. */
export const MAX_MEMBERS = 100_000

export class TooManyMembers extends SyntaxError {
  override message = `an object or array past the limit of ${MAX_MEMBERS} members`
}

const QUOTE = 0x22
const COMMA = 0x2c
const OPEN_ARRAY = 0x5b
const CLOSE_ARRAY = 0x5d
const OPEN_OBJECT = 0x7b
const CLOSE_OBJECT = 0x7d

/** The members of a JSON object. The result is empty if the text is absent or is not an object. */
export function fieldsOf(text: string | undefined): RawJsonObject {
  const fields: RawJsonObject = new Map()
  if (text?.charCodeAt(0) !== OPEN_OBJECT) return fields
  for (let at = skipSpace(text, 1); text.charCodeAt(at) === QUOTE; ) {
    const keyEnd = closingQuote(text, at) + 1
    const start = text.indexOf(':', keyEnd) + 1
    if (start === 0) throw new SyntaxError('a JSON member has no value')
    const end = endOfValue(text, start)
    fields.set(unquote(text.slice(at, keyEnd)), text.slice(start, end).trim())
    if (text.charCodeAt(end) !== COMMA) break
    if (fields.size === MAX_MEMBERS) throw new TooManyMembers()
    at = skipSpace(text, end + 1)
  }
  return fields
}

/** The elements of a JSON array. The result is empty if the text is absent or is not an array. */
export function itemsOf(text: string | undefined): string[] {
  const items: string[] = []
  if (text?.charCodeAt(0) !== OPEN_ARRAY) return items
  for (let start = 1; ; ) {
    const end = endOfValue(text, start)
    const item = text.slice(start, end).trim()
    if (item !== '') items.push(item)
    if (text.charCodeAt(end) !== COMMA) return items
    if (items.length === MAX_MEMBERS) throw new TooManyMembers()
    start = end + 1
  }
}

/** The value of a JSON string, or undefined for anything else. */
export function stringOf(text: string | undefined): string | undefined {
  return text?.charCodeAt(0) === QUOTE ? unquote(text) : undefined
}

export function objectText(fields: Iterable<readonly [string, string]>): string {
  let members = ''
  for (const [key, value] of fields) {
    members += `${members === '' ? '' : ','}${JSON.stringify(key)}:${value}`
  }
  return `{${members}}`
}

/** The size in bytes of an object's keys and values, without punctuation. */
export function sizeOf(fields: RawJsonObject): number {
  let size = 0
  for (const [key, value] of fields) size += key.length + Buffer.byteLength(value)
  return size
}

/** Converts an ordinary object to raw members. */
export function fieldsFrom(value: object): RawJsonObject {
  return fieldsOf(JSON.stringify(value))
}

/** Replaces line breaks with spaces. Valid JSON has them only between tokens, so its meaning does not change. */
export function oneLine(text: string): string {
  return text.includes('\n') || text.includes('\r') ? text.replace(/[\r\n]/g, ' ') : text
}

function unquote(text: string): string {
  return text.includes('\\') ? JSON.parse(text) : text.slice(1, -1)
}

function skipSpace(text: string, from: number): number {
  let at = from
  while (text.charCodeAt(at) <= 0x20) at++
  return at
}

/** The position of the comma or bracket that follows a value. */
function endOfValue(text: string, start: number): number {
  let depth = 0
  for (let at = start; at < text.length; at++) {
    const code = text.charCodeAt(at)
    if (code === QUOTE) at = closingQuote(text, at)
    else if (code === OPEN_OBJECT || code === OPEN_ARRAY) depth++
    else if (code === CLOSE_OBJECT || code === CLOSE_ARRAY) depth--
    if (depth < 0 || (depth === 0 && code === COMMA)) return at
  }
  throw new SyntaxError('a JSON value never ends')
}
