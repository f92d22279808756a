import type { ApiConfig } from '../../config/apis.js'
import type { HeaderList } from '../../http/headers.js'
import { Redactor } from '../../ledger/redactor.js'
import { Mask } from './mask.js'

const CREDENTIAL_HEADER = /auth|key|token|secret|pass|sig|session|cookie|credential/
const SCHEME = /^[A-Za-z][\w-]* +/
/** A token that has been replaced may still be good, and a reply that began under it may still be open. */
const TOKENS_PER_API = 3
const SHORT_PASSWORD = 6

/**
 * The credentials that one host is sent, in every spelling: what its replies are searched for.
 * Other secrets are left out. The host cannot know them, and a match would only confirm an agent's guess.
 */
export class Secrets {
  bytes: readonly Buffer[] = []
  /** A character for a byte, as headers are. */
  private texts: readonly string[] = []
  private readonly tokens = new Map<string, string[]>()

  constructor(private readonly fixed: string[]) {
    this.spell()
  }

  addToken(api: string, token: string): void {
    this.tokens.set(api, [...(this.tokens.get(api) ?? []), token].slice(-TOKENS_PER_API))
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
    const redactor = new Redactor()
    redactor.add(...this.fixed, ...[...this.tokens.values()].flat())
    this.bytes = redactor.spellings.map((spelling) => Buffer.from(spelling))
    this.texts = this.bytes.map((bytes) => bytes.toString('latin1'))
  }
}

/** `known` are the config's secrets. A header is also taken for one by its name. */
export function credentialsOf({ headers, oauth }: ApiConfig, known: string[]): string[] {
  const found = Object.entries(headers).flatMap(([name, value]) => [
    ...known.filter((secret) => value.includes(secret)),
    ...(CREDENTIAL_HEADER.test(name) ? [value.replace(SCHEME, '')] : []),
    ...(/^basic /i.test(value) ? [secretInBasic(value)] : []),
  ])
  return oauth === undefined ? found : [...found, oauth.client_secret]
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
