import { Refusal } from './refusal.js'

const MAX_JSON_DEPTH = 128
/** Two characters of text can become two hundred bytes of memory, so a limit on a body's size is not enough. */
const MAX_CONTAINERS = 250_000
const MAX_VALUES = 1_000_000

/** A number as it was written. */
export class JsonNumber {
  constructor(readonly text: string) {}

  /** The number as a double, or as a bigint if it is a large integer; undefined if neither holds it exactly. */
  exact(): number | bigint | undefined {
    const value = Number(this.text)
    if (Math.abs(value) > Number.MAX_SAFE_INTEGER && /^-?\d{1,19}$/.test(this.text)) return BigInt(this.text)
    return Number.isFinite(value) && significant(String(value)) === significant(this.text) ? value : undefined
  }
}

/** An object that knows where it stands in the text, so that a relay can pass it on untouched. */
export class JsonObject extends Map<string, Json> {
  start = 0
  end = 0
}

export type Json = null | boolean | string | JsonNumber | Json[] | JsonObject

/**
 * Reads JSON so that whoever reads it after us must see the same thing. `JSON.parse` rounds numbers and hides
 * duplicate keys, so it only undoes escapes and words the errors.
 */
export function readJson(text: string): Json | Refusal {
  const excess = tooManyValues(text)
  if (excess !== undefined) return new Refusal('too_large', `The JSON is past the ${excess}.`)
  try {
    return new JsonParser(text).whole()
  } catch (error) {
    return new Refusal('ambiguous_request', error instanceof Ambiguity ? error.message : whyInvalid(text))
  }
}

function whyInvalid(text: string): string {
  try {
    JSON.parse(text)
    return 'The JSON is not valid.'
  } catch (error) {
    return `The JSON is not valid: ${String(error)}`
  }
}

/** The limit, in words, if parsing this text would take too much memory. The text need not be valid. */
export function tooManyValues(text: string): string | undefined {
  if (text.length <= MAX_CONTAINERS) return undefined
  const { containers, values } = countValues(text)
  if (containers > MAX_CONTAINERS) return `limit of ${MAX_CONTAINERS} objects and arrays`
  return values > MAX_VALUES ? `limit of ${MAX_VALUES} keys and values` : undefined
}

/** About how many bytes of heap the values of this text take once read, beyond their characters. */
export function memoryOfJson(text: string): number {
  const { containers, values } = countValues(text)
  return containers * 200 + values * 80
}

/** Keys count as values. It stops once past a limit. */
function countValues(text: string): { containers: number; values: number } {
  let [containers, scalars] = [0, 1]
  for (let at = 0; at < text.length && containers <= MAX_CONTAINERS && containers + scalars <= MAX_VALUES; at++) {
    const next = text[at]
    if (next === '"') at = closingQuote(text, at)
    else if (next === '{' || next === '[') containers++
    else if (next === ',' || next === ':') scalars++
  }
  return { containers, values: containers + scalars }
}

/** The form in which lenient readers (Go's, for one) compare keys; upper case first, to catch `ſ` and `K`. */
export function foldCase(key: string): string {
  return key.toUpperCase().toLowerCase()
}

/** One text for all spellings that differ only in white space, escapes or the order of keys. */
export function canonicalJson(value: Json): string {
  if (value instanceof JsonNumber) return value.text
  if (Array.isArray(value)) return `[${value.map(canonicalJson).join(',')}]`
  if (!(value instanceof JsonObject)) return JSON.stringify(value)
  const members = [...value].map(([key, member]) => `${JSON.stringify(key)}:${canonicalJson(member)}`)
  return `{${members.sort().join(',')}}`
}

/** Ordinary data. A number that a double cannot hold becomes a string, digit for digit. */
export function plainJson(value: Json): unknown {
  if (value instanceof JsonNumber) {
    const exact = value.exact()
    return typeof exact === 'number' ? exact : value.text
  }
  if (Array.isArray(value)) return value.map(plainJson)
  if (!(value instanceof JsonObject)) return value
  return Object.fromEntries([...value].map(([key, member]) => [key, plainJson(member)]))
}

function significant(number: string): string {
  const digits = number.replace(/[eE].*|\D/g, '')
  let end = digits.length
  while (digits[end - 1] === '0') end--
  return digits.slice(0, end).replace(/^0+/, '')
}

/** The first quote after `start` that is behind an even number of backslashes, or else the end of the text. */
export function closingQuote(text: string, start: number): number {
  for (let quote = text.indexOf('"', start + 1); quote !== -1; quote = text.indexOf('"', quote + 1)) {
    let slashes = 0
    while (text[quote - slashes - 1] === '\\') slashes++
    if (slashes % 2 === 0) return quote
  }
  return text.length
}

class Ambiguity extends Error {}

const BARE_VALUE = /true|false|null|-?(?:0|[1-9]\d*)(?:\.\d+)?(?:[eE][+-]?\d+)?/y
/** A string without escapes or control characters. */
const PLAIN_STRING = /"[ !#-[\]-\uffff]*"/y

/** RFC 8259. Throws on anything else. */
class JsonParser {
  private at = 0

  constructor(private readonly text: string) {}

  whole(): Json {
    const value = this.value(0)
    if (this.peek() !== '') throw new SyntaxError()
    return value
  }

  private value(depth: number): Json {
    if (depth > MAX_JSON_DEPTH) throw new Ambiguity(`The JSON is nested past the limit of ${MAX_JSON_DEPTH} levels.`)
    const first = this.peek()
    if (first === '"') return this.string()
    if (first === '{') return this.object(depth)
    if (first === '[') return this.array(depth)
    const start = this.at
    if (!this.passes(BARE_VALUE)) throw new SyntaxError()
    if (first === 'n') return null
    if (first === 't' || first === 'f') return first === 't'
    return new JsonNumber(this.text.slice(start, this.at))
  }

  private object(depth: number): JsonObject {
    const object = new JsonObject()
    // The folded forms of the keys that folding changes. Most objects have none.
    let folds: Set<string> | undefined
    object.start = this.at++
    while (!this.takes('}')) {
      if (object.size > 0 && !this.takes(',')) throw new SyntaxError()
      const key = this.string()
      const folded = foldCase(key)
      if (object.has(folded) || folds?.has(folded)) {
        throw new Ambiguity(`The key ${JSON.stringify(key.slice(0, 80))} appears twice, or twice but for its case.`)
      }
      if (folded !== key) folds = (folds ?? new Set<string>()).add(folded)
      if (!this.takes(':')) throw new SyntaxError()
      object.set(key, this.value(depth + 1))
    }
    object.end = this.at
    return object
  }

  private array(depth: number): Json[] {
    const array: Json[] = []
    this.at++
    while (!this.takes(']')) {
      if (array.length > 0 && !this.takes(',')) throw new SyntaxError()
      array.push(this.value(depth + 1))
    }
    return array
  }

  private string(): string {
    if (this.peek() !== '"') throw new SyntaxError()
    const start = this.at
    if (this.passes(PLAIN_STRING)) return this.text.slice(start + 1, this.at - 1)
    this.at = closingQuote(this.text, start) + 1
    return JSON.parse(this.text.slice(start, this.at))
  }

  private passes(token: RegExp): boolean {
    token.lastIndex = this.at
    const found = token.test(this.text)
    if (found) this.at = token.lastIndex
    return found
  }

  private takes(mark: string): boolean {
    const found = this.peek() === mark
    if (found) this.at++
    return found
  }

  /** The next character that is not white space; empty at the end. */
  private peek(): string {
    let next = this.text.charAt(this.at)
    while (next === ' ' || next === '\n' || next === '\r' || next === '\t') next = this.text.charAt(++this.at)
    return next
  }
}
