// Finds the structure of a JSON body without decoding its strings, which make up nearly all of a model request. The
// door reads the few values that it needs through the outline, and changes the body by splicing its bytes.
//
// `grants/json.ts` refuses a repeated key anywhere, and a tool's arguments may well have both `-a` and `-A`. Here a key
// is checked when it is looked up, so only what the door relies on has to be unambiguous.
import { isUtf8 } from 'node:buffer'
import { closingQuote, foldCase } from '../../../grants/json.js'
import { Refusal } from '../../../grants/refusal.js'
import { RefusedError } from '../../../http/client/upstream-call.js'

/** The parser recurses once for each level, so this bounds its stack. */
const MAX_DEPTH = 128
/** Bounds the memory of one outline, since two characters of text can become a value. */
const MAX_VALUES = 1_000_000
/** A round guess at the memory that each value of an outline takes. */
const BYTES_PER_VALUE = 128

const QUOTE = 0x22
const COMMA = 0x2c
const COLON = 0x3a
const OPEN_ARRAY = 0x5b
const CLOSE_ARRAY = 0x5d
const OPEN_OBJECT = 0x7b
const CLOSE_OBJECT = 0x7d
const LETTER_N = 0x6e
const BARE_VALUE = /true|false|null|-?(?:0|[1-9]\d*)(?:\.\d+)?(?:[eE][+-]?\d+)?/y
/** A key that needs no decoding, and that folding its case would not change. */
const PLAIN_KEY = /"[a-z\d_]*"/y
const NO_CHILDREN: readonly JsonNode[] = []

/** The members to set in an object. A nested patch is merged into the object that is there. */
export interface JsonPatch {
  [key: string]: JsonPatch | string | number | boolean | undefined
}

interface Splice {
  start: number
  end: number
  text: string
}

/** One value of a body. A method that finds the value ambiguous, or of the wrong type, throws a `RefusedError`. */
export class JsonNode {
  end = 0
  children = NO_CHILDREN

  /** `text` has one character for each byte of the body. `key` and `foldedKey` are empty unless this is a member. */
  constructor(
    private readonly text: string,
    readonly start: number,
    readonly key: string,
    readonly foldedKey: string,
  ) {}

  /** The bytes that the value takes in the body. */
  get size(): number {
    return this.end - this.start
  }

  get isObject(): boolean {
    return this.text.charCodeAt(this.start) === OPEN_OBJECT
  }

  get isArray(): boolean {
    return this.text.charCodeAt(this.start) === OPEN_ARRAY
  }

  get isString(): boolean {
    return this.text.charCodeAt(this.start) === QUOTE
  }

  /** The value's text, with one character for each byte. Keeping it keeps the whole body in memory. */
  get source(): string {
    return this.text.slice(this.start, this.end)
  }

  /** A member that is not null. `alias` is another spelling that the provider accepts. */
  get(key: string, alias = key): JsonNode | undefined {
    const member = this.member(key, alias)
    return member !== undefined && this.text.charCodeAt(member.start) !== LETTER_N ? member : undefined
  }

  /** Like `get`, but it finds a member that is null too. Some servers ignore a key's case, and others do not. */
  member(key: string, alias = key): JsonNode | undefined {
    const foldedKey = key.toLowerCase()
    let found: JsonNode | undefined
    for (const child of this.children) {
      if (child.foldedKey !== foldedKey && child.foldedKey !== alias) continue
      if (found !== undefined || (child.key !== key && child.key !== alias)) {
        const detail = `The key "${key}" appears twice, or in another case, so servers would read it differently.`
        throw new RefusedError(new Refusal('ambiguous_request', detail))
      }
      found = child
    }
    return found
  }

  /** The items of a list. Any other value counts as a list of one, as some servers take it. */
  items(): readonly JsonNode[] {
    return this.isArray ? this.children : [this]
  }

  /** The items of a member, or none if it is absent. */
  itemsAt(key: string, alias?: string): readonly JsonNode[] {
    return this.get(key, alias)?.items() ?? NO_CHILDREN
  }

  /** A short string, such as a name. Only its ASCII characters are decoded correctly. */
  string(): string {
    if (!this.isString) throw this.mustBe('a string')
    try {
      return JSON.parse(this.source)
    } catch {
      throw this.mustBe('a valid string')
    }
  }

  /** Whether this is a string that starts with `prefix`, spelled without escapes. */
  startsWith(prefix: string): boolean {
    return this.isString && this.text.startsWith(prefix, this.start + 1)
  }

  boolean(): boolean {
    const { source } = this
    if (source !== 'true' && source !== 'false') throw this.mustBe('true or false')
    return source === 'true'
  }

  /** A whole number. Some servers take a negative one, or zero, for "no limit". */
  count(least = 1): number {
    const value = Number(this.source)
    if (!Number.isSafeInteger(value) || value < least) throw this.mustBe(`a whole number of at least ${least}`)
    return value
  }

  private mustBe(expected: string): RefusedError {
    const subject = this.key === '' ? 'An item of a list in the request' : `"${this.key.slice(0, 80)}"`
    return new RefusedError(new Refusal('invalid_request', `${subject} must be ${expected}.`))
  }
}

/** A JSON object with its outline. The constructor throws a `RefusedError` if the bytes are not one. */
export class JsonOutline {
  readonly root: JsonNode
  private readonly text: string
  private at = 0
  private values = 0

  constructor(readonly bytes: Buffer) {
    this.text = bytes.toString('latin1')
    if (this.peek() !== OPEN_OBJECT || !isUtf8(bytes)) throw this.invalid()
    this.root = this.value('', '', 0)
    if (!Number.isNaN(this.peek())) throw this.invalid()
  }

  /** Estimates the memory that the outline takes beside the bytes. */
  get memoryBytes(): number {
    return this.text.length + this.values * BYTES_PER_VALUE
  }

  /** The body with a patch applied. Every other byte stays as it was. */
  patched(patch: JsonPatch): Buffer {
    const splices = splicesFor(this.root, patch).sort((a, b) => a.start - b.start)
    if (splices.length === 0) return this.bytes
    const parts: Buffer[] = []
    let copied = 0
    for (const { start, end, text } of splices) {
      parts.push(this.bytes.subarray(copied, start), Buffer.from(text))
      copied = end
    }
    return Buffer.concat([...parts, this.bytes.subarray(copied)])
  }

  private value(key: string, foldedKey: string, depth: number): JsonNode {
    if (depth > MAX_DEPTH) throw tooLarge(`${MAX_DEPTH} levels`)
    if (++this.values > MAX_VALUES) throw tooLarge(`${MAX_VALUES} values`)
    const first = this.peek()
    const node = new JsonNode(this.text, this.at, key, foldedKey)
    if (first === QUOTE) this.at = closingQuote(this.text, this.at) + 1
    else if (first === OPEN_OBJECT) node.children = this.members(depth + 1)
    else if (first === OPEN_ARRAY) node.children = this.items(depth + 1)
    else if (!this.skipToken(BARE_VALUE)) throw this.invalid()
    node.end = this.at
    return node
  }

  private members(depth: number): JsonNode[] {
    const members: JsonNode[] = []
    this.at++
    while (!this.skip(CLOSE_OBJECT)) {
      if ((members.length > 0 && !this.skip(COMMA)) || this.peek() !== QUOTE) throw this.invalid()
      const start = this.at
      const isPlain = this.skipToken(PLAIN_KEY)
      const key = isPlain ? this.text.slice(start + 1, this.at - 1) : this.decodeKey()
      if (!this.skip(COLON)) throw this.invalid()
      members.push(this.value(key, isPlain ? key : foldCase(key), depth))
    }
    return members
  }

  private items(depth: number): JsonNode[] {
    const items: JsonNode[] = []
    this.at++
    while (!this.skip(CLOSE_ARRAY)) {
      if (items.length > 0 && !this.skip(COMMA)) throw this.invalid()
      items.push(this.value('', '', depth))
    }
    return items
  }

  private decodeKey(): string {
    const start = this.at
    this.at = closingQuote(this.text, start) + 1
    try {
      return JSON.parse(this.bytes.toString('utf8', start, this.at))
    } catch {
      throw this.invalid()
    }
  }

  private skipToken(token: RegExp): boolean {
    token.lastIndex = this.at
    const found = token.test(this.text)
    if (found) this.at = token.lastIndex
    return found
  }

  private skip(code: number): boolean {
    const found = this.peek() === code
    if (found) this.at++
    return found
  }

  /** Skips white space and gives the next character's code, which is NaN at the end of the text. */
  private peek(): number {
    let code = this.text.charCodeAt(this.at)
    while (code === 0x20 || code === 0x0a || code === 0x0d || code === 0x09) code = this.text.charCodeAt(++this.at)
    return code
  }

  private invalid(): RefusedError {
    const detail = `The body must be a JSON object in UTF-8, and is not (at byte ${this.at}).`
    return new RefusedError(new Refusal('invalid_request', detail))
  }
}

function splicesFor(object: JsonNode, patch: JsonPatch): Splice[] {
  const splices: Splice[] = []
  const added: string[] = []
  for (const [key, value] of Object.entries(patch)) {
    if (value === undefined) continue
    const member = object.member(key)
    if (member?.isObject && typeof value === 'object') {
      splices.push(...splicesFor(member, value))
      continue
    }
    const text = JSON.stringify(value)
    if (member === undefined) added.push(`"${key}":${text}`)
    else if (member.source !== text) splices.push({ start: member.start, end: member.end, text })
  }
  if (added.length === 0) return splices
  const closingBrace = object.end - 1
  const text = (object.children.length > 0 ? ',' : '') + added.join(',')
  return [...splices, { start: closingBrace, end: closingBrace, text }]
}

function tooLarge(limit: string): RefusedError {
  return new RefusedError(new Refusal('too_large', `The JSON is past the limit of ${limit}.`))
}
