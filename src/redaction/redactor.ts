import { type Json, JsonObject, plainJson } from '../grants/json.js'
import type { Args } from '../grants/operation.js'
import {
  addressWithoutNamedSecrets,
  isSecretMember,
  nameOfMember,
  REDACTED,
  withoutNamedSecrets,
} from './named-secrets.js'
import { replacementOf, SpellingSearch } from './spelling-search.js'
import { spellingsOf } from './spellings.js'

export { REDACTED }

const OUR_TOKENS = /mg[a-z]_[\w-]{43}/g
const MAX_TARGET_LENGTH = 2048
/** Those of earlier configs give way past this. One config's own always fit, with its APIs' credentials. */
const USUAL_SECRETS = 4000

/** Knows the exact values that must not leave the gateway, in every spelling. */
export class Redactor {
  private known: string[] = []
  private capacity = USUAL_SECRETS
  private accessTokens: string[] = []
  /** It is built when it is first needed after a change. */
  private search: SpellingSearch | undefined

  add(...secrets: string[]): void {
    const added = new Set(secrets)
    this.capacity = Math.max(this.capacity, added.size * 4)
    this.known = [...this.known.filter((secret) => !added.has(secret)), ...added].slice(-this.capacity)
    this.search = undefined
  }

  /** Access tokens are kept apart, since they keep coming and must never displace a secret of the config. */
  setAccessTokens(tokens: string[]): void {
    this.accessTokens = tokens
    this.search = undefined
  }

  /** For what we keep or log: without known secrets and without our own tokens. */
  text(text: string): string {
    this.search ??= new SpellingSearch([...this.known, ...this.accessTokens].flatMap(spellingsOf))
    let redacted = ''
    let position = 0
    for (const match of this.search.matches(text)) {
      redacted += text.slice(position, match.start) + replacementOf(text, match)
      position = match.end
    }
    return (redacted + text.slice(position)).replace(OUR_TOKENS, REDACTED)
  }

  /** An address for the ledger: also without query values that are named like secrets. */
  target(target: string): string {
    return targetForStorage(this.text(target))
  }

  /** Arguments for an approver: all of them, short of the gateway's own secrets. */
  argsForApprover(args: Args): unknown {
    if (Buffer.isBuffer(args)) return this.text(args.toString())
    return plainJson(this.walk(args, false, { string: Infinity, values: Infinity }))
  }

  /** Arguments for the ledger: also without members named like secrets, and cut to about `maxLength` characters. */
  argsForLedger(args: Args, maxLength: number): unknown {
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
    if (typeof value === 'string') return byName ? textForStorage(this.text(value), room.string) : this.text(value)
    if (Array.isArray(value))
      return value.slice(0, Math.max(0, room.values + 1)).map((item) => this.walk(item, byName, room))
    if (!(value instanceof JsonObject)) return value
    const object = new JsonObject()
    const sibling = (key: string): unknown => value.get(key)
    for (const [key, member] of value) {
      if (room.values < 0) break
      const hidden = byName && isSecretMember(nameOfMember(key, sibling), member)
      object.set(this.text(key), hidden ? REDACTED : this.walk(member, byName, room))
    }
    return object
  }
}

/** An address that is already without known secrets: cut short, and without named ones or else without its query. */
export function targetForStorage(target: string, keepsQuery = true): string {
  const shown = keepsQuery ? target : target.replace(/\?.+/s, `?${REDACTED}`)
  return textForStorage(shown, MAX_TARGET_LENGTH, addressWithoutNamedSecrets)
}

/** A text that is already without known secrets: cut short, and without named ones. */
export function textForStorage(
  text: string,
  maxLength: number,
  clean: (text: string) => string = withoutNamedSecrets,
): string {
  if (text.length <= maxLength) return clean(text)
  // More is read than is kept, since a URL's password is known only by the `@` that follows it.
  return `${clean(text.slice(0, 2 * maxLength)).slice(0, maxLength)}… (${text.length} characters)`
}

export function clip(text: string, maxLength: number): string {
  return text.length <= maxLength ? text : `${text.slice(0, maxLength)}… (${text.length} characters)`
}
