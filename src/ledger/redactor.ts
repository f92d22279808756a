import { type Json, JsonObject, plainJson } from '../grants/json.js'
import type { Args } from '../grants/operation.js'
import { addressWithoutNamedSecrets, isSecretMember, REDACTED, withoutNamedSecrets } from './named-secrets.js'

export { REDACTED }

/** A shorter value would be found in too much that is not the secret. */
const MIN_SECRET_LENGTH = 6
const OUR_TOKENS = 'mg[a-z]_[\\w-]{43}'
const MAX_TARGET_LENGTH = 2048
/** Those of earlier configs give way past this. One config's own always fit, with its APIs' credentials. */
const USUAL_SPELLINGS = 4000

/** Knows the exact values that must not leave the gateway, as they are and as JSON and URLs spell them. */
export class Redactor {
  private known: string[] = []
  private capacity = USUAL_SPELLINGS
  private pattern = new RegExp(OUR_TOKENS, 'g')

  /** Every spelling of every secret, the longest first. The array is replaced, never changed. */
  get spellings(): readonly string[] {
    return this.sorted
  }
  private sorted: string[] = []

  add(...secrets: string[]): void {
    const spellings = secrets
      .filter((secret) => secret.length >= MIN_SECRET_LENGTH)
      // A tool's result often holds JSON as text, where a secret is escaped twice.
      .flatMap((secret) => [secret, encodeURIComponent(secret), ...inJson(secret), ...inJson(secret).flatMap(inJson)])
    const added = new Set(spellings)
    this.capacity = Math.max(this.capacity, added.size * 4)
    this.known = [...this.known.filter((spelling) => !added.has(spelling)), ...added].slice(-this.capacity)
    this.sorted = this.known.toSorted((a, b) => b.length - a.length)
    const literals = this.sorted.map((spelling) => spelling.replace(/[^\w]/g, '\\$&'))
    this.pattern = new RegExp([...literals, OUR_TOKENS].join('|'), 'g')
  }

  /** For what we keep or log: without known secrets and without our own tokens. */
  text(text: string): string {
    return text.replace(this.pattern, REDACTED)
  }

  /** An address for the ledger: also without query values that are named like secrets. */
  target(target: string): string {
    return keptTarget(this.text(target))
  }

  /** Arguments for an approver: all of them, short of the gateway's own secrets. */
  shown(args: Args): unknown {
    if (Buffer.isBuffer(args)) return this.text(args.toString())
    return plainJson(this.walk(args, false, { string: Infinity, values: Infinity }))
  }

  /** Arguments for the ledger: also without members named like secrets, and cut to about `maxLength` characters. */
  kept(args: Args, maxLength: number): unknown {
    if (Buffer.isBuffer(args)) return `[${args.length} bytes]`
    // Each value takes a character at least, so a million of them need not be walked to keep the first few.
    const room = { string: maxLength / 4, values: maxLength }
    const kept = plainJson(this.walk(args, true, room))
    const text = JSON.stringify(kept)
    if (room.values < 0) return `${text.slice(0, maxLength)}… (over ${maxLength} values)`
    return text.length <= maxLength ? kept : clip(text, maxLength)
  }

  private walk(value: Json, byName: boolean, room: { string: number; values: number }): Json {
    room.values--
    if (typeof value === 'string') return byName ? keptText(this.text(value), room.string) : this.text(value)
    if (Array.isArray(value))
      return value.slice(0, Math.max(0, room.values + 1)).map((item) => this.walk(item, byName, room))
    if (!(value instanceof JsonObject)) return value
    const object = new JsonObject()
    for (const [key, member] of value) {
      if (room.values < 0) break
      const hidden = byName && isSecretMember(key === 'value' ? nameOfValue(value) : key, member)
      object.set(this.text(key), hidden ? REDACTED : this.walk(member, byName, room))
    }
    return object
  }
}

/** As JSON writers spell a text: most of them, PHP (with `/` escaped), Python (non-ASCII) and Go (HTML). */
function inJson(text: string): string[] {
  const json = JSON.stringify(text).slice(1, -1)
  const escaped = (unit: string): string => `\\u${unit.charCodeAt(0).toString(16).padStart(4, '0')}`
  const ascii = json.replace(/[^ -\x7f]/g, escaped)
  return [json, json.replaceAll('/', '\\/'), ascii, json.replace(/[<>&]/g, escaped)]
}

/** An address that is already without known secrets: cut short, and without named ones or else without its query. */
export function keptTarget(target: string, keepsQuery = true): string {
  const shown = keepsQuery ? target : target.replace(/\?.+/s, `?${REDACTED}`)
  return keptText(shown, MAX_TARGET_LENGTH, addressWithoutNamedSecrets)
}

/** A text that is already without known secrets: cut short, and without named ones. */
export function keptText(
  text: string,
  maxLength: number,
  clean: (text: string) => string = withoutNamedSecrets,
): string {
  if (text.length <= maxLength) return clean(text)
  // More is read than is kept, since a URL's password is known only by the `@` that follows it.
  return `${clean(text.slice(0, 2 * maxLength)).slice(0, maxLength)}… (${text.length} characters)`
}

/** Lists of headers, variables and form fields often hold pairs such as `{ "name": "password", "value": "…" }`. */
function nameOfValue(pair: JsonObject): string {
  const name = pair.get('name') ?? pair.get('key')
  return typeof name === 'string' ? name : 'value'
}

export function clip(text: string, maxLength: number): string {
  return text.length <= maxLength ? text : `${text.slice(0, maxLength)}… (${text.length} characters)`
}
