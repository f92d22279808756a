import type { ApiConfig } from '../../config/apis.js'
import type { HeaderList } from '../../http/headers.js'
import { Redactor } from '../../ledger/redactor.js'
import { Mask } from './mask.js'
import { clientBasic } from './oauth.js'

const CREDENTIAL_HEADER = /auth|key|token|secret|pass|sig|session|cookie|credential/
const SCHEME = /^[A-Za-z][\w-]* +/
/** A token that has been replaced may still be good. */
const TOKENS_PER_API = 3
const SHORT_PASSWORD = 6
const MIN_CORE_LENGTH = 12

/**
 * The credentials that one host is sent, in every spelling: what its replies are searched for.
 * Other secrets are left out. The host cannot know them, and a match would only confirm an agent's guess.
 */
export class Secrets {
  bytes: readonly Buffer[] = []
  /** In UTF-16, of either byte order. */
  wideBytes: readonly Buffer[] = []
  /** A character for a byte, as headers are. */
  private texts: readonly string[] = []
  private readonly tokens = new Map<string, string[]>()

  constructor(private readonly fixed: string[]) {
    this.spell()
  }

  addToken(api: string, token: string): void {
    const known = this.tokens.get(api) ?? []
    if (known.includes(token)) return
    this.tokens.set(api, [...known, token].slice(-TOKENS_PER_API))
    this.spell()
  }

  /** Also withdraws any offer of ranges of bytes, since requests for them are not passed on. */
  maskHeaders(headers: HeaderList): HeaderList {
    return headers.map((text, index) => {
      if (index % 2 === 0) return text
      const value = headers[index - 1] === 'accept-ranges' ? text.replace(/bytes/i, 'none') : text
      if (!this.texts.some((secret) => value.includes(secret))) return value
      return new Mask(this.bytes).next(Buffer.from(value, 'latin1'), true).toString('latin1')
    })
  }

  private spell(): void {
    const secrets = [...this.fixed, ...[...this.tokens.values()].flat()]
    const redactor = new Redactor()
    redactor.add(...secrets)
    // A core comes first, so that the whole secret is written over it.
    const spellings = [...secrets.flatMap(coreOf), ...redactor.spellings]
    this.bytes = spellings.map((spelling) => Buffer.from(spelling))
    this.wideBytes = spellings.map((spelling) => Buffer.from(spelling, 'utf16le').subarray(0, -1))
    this.texts = this.bytes.map((bytes) => bytes.toString('latin1'))
  }
}

/** There are too many ways to escape punctuation to list, but none touches a secret's longest run without any. */
function coreOf(secret: string): string[] {
  const [longest = ''] = secret.split(/[^\w.-]/).sort((a, b) => b.length - a.length)
  const isWord = /^[A-Z]?[a-z_.-]*$/.test(longest)
  return longest.length < MIN_CORE_LENGTH || longest === secret || isWord ? [] : [longest]
}

/** `known` are the config's secrets. A header is also taken for one by its name. */
export function credentialsOf({ url, headers, oauth }: ApiConfig, known: string[]): string[] {
  const { pathname } = new URL(url)
  const inPath = known.filter((secret) => secret !== '' && pathname.includes(secret))
  const inHeaders = Object.entries(headers).flatMap(([name, value]) => [
    ...known.filter((secret) => value.includes(secret)),
    ...(CREDENTIAL_HEADER.test(name) ? [value.replace(SCHEME, '')] : []),
    ...(/^basic /i.test(value) ? [secretInBasic(value)] : []),
  ])
  return [...inPath, ...inHeaders, ...(oauth === undefined ? [] : [oauth.client_secret, clientBasic(oauth)])]
}

/** The password; or the user's name, for APIs that take their key there. */
function secretInBasic(value: string): string {
  const [user = '', ...rest] = basicPair(value).split(':')
  const password = rest.join(':')
  return password.length < SHORT_PASSWORD ? user : password
}

export function basicPair(value: string): string {
  return Buffer.from(value.slice('basic '.length), 'base64').toString()
}
