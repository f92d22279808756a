import { isCredentialHeader } from '../../config/secret-forms.js'
import type { Redactor } from '../../redaction/redactor.js'
import { SpellingSearch } from '../../redaction/spelling-search.js'
import { plainSpelling, type Spelling, spellingsOf } from '../../redaction/spellings.js'

const SCHEME = /^[A-Za-z][\w-]* +/
/** A key that a reload has replaced may still be good. This many cover years of rotation. */
const EARLIER_CREDENTIALS = 64
const SHORT_PASSWORD = 6
const MIN_CORE_LENGTH = 12

/** The credentials of each API host. They outlive a reload, and the gateway's redactor learns of them all. */
export class HostSecrets {
  private readonly byHost = new Map<string, Secrets>()

  constructor(private readonly redactor: Redactor) {}

  /** Undefined if the host has never been sent a credential. */
  of(hostname: string): Secrets | undefined {
    return this.byHost.get(hostname)
  }

  /** Takes the credentials that a new config sends to each host. */
  configure(sent: ReadonlyMap<string, string[]>): void {
    this.redactor.add(...[...sent.values()].flat())
    for (const [hostname, credentials] of sent) this.obtain(hostname).configure(credentials)
  }

  /** Replaces the access tokens of all hosts. */
  setTokens(tokens: { hostname: string; token: string }[]): void {
    this.redactor.setAccessTokens(tokens.map(({ token }) => token))
    for (const hostname of new Set([...this.byHost.keys(), ...tokens.map((one) => one.hostname)])) {
      this.obtain(hostname).setTokens(tokens.filter((one) => one.hostname === hostname).map(({ token }) => token))
    }
  }

  private obtain(hostname: string): Secrets {
    const secrets = this.byHost.get(hostname) ?? new Secrets()
    this.byHost.set(hostname, secrets)
    return secrets
  }
}

/**
 * The credentials that one host has been sent: what its replies are searched for.
 * Other secrets are left out. The host cannot know them, and a match would only confirm an agent's guess.
 */
export class Secrets {
  private configured: string[] = []
  private tokens = new Set<string>()
  /** The searches for the present credentials, by the arguments that they were built for. */
  private readonly searches = new Map<string, SpellingSearch>()

  configure(credentials: string[]): void {
    const earlier = this.configured.filter((credential) => !credentials.includes(credential))
    this.configured = [...earlier.slice(-EARLIER_CREDENTIALS), ...credentials]
    this.searches.clear()
  }

  setTokens(tokens: string[]): void {
    this.tokens = new Set(tokens)
    this.searches.clear()
  }

  /** However many tokens have been obtained since a call began, its `ownToken` is found. `isWide` adds UTF-16. */
  search(ownToken: string | undefined, isWide: boolean): SpellingSearch {
    const displaced = ownToken === undefined || this.tokens.has(ownToken) ? [] : [ownToken]
    const key = `${isWide} ${displaced}`
    const known = this.searches.get(key)
    if (known !== undefined) return known
    const secrets = [...this.configured, ...this.tokens, ...displaced]
    const spellings = [...secrets.flatMap(coreOf).map(plainSpelling), ...secrets.flatMap(spellingsOf)]
    const search = new SpellingSearch([...spellings.map(inUtf8), ...(isWide ? spellings.map(inUtf16) : [])])
    this.searches.set(key, search)
    return search
  }
}

function inUtf8(spelling: Spelling): Spelling {
  return { ...spelling, text: Buffer.from(spelling.text).toString('latin1') }
}

/** Without its last byte, the spelling is found in either byte order. */
function inUtf16({ text }: Spelling): Spelling {
  return plainSpelling(Buffer.from(text, 'utf16le').subarray(0, -1).toString('latin1'))
}

/** There are too many ways to escape punctuation to list, but none touches a secret's longest run without any. */
function coreOf(secret: string): string[] {
  const [longest = ''] = secret.split(/[^\w.-]/).sort((a, b) => b.length - a.length)
  const isWord = /^[A-Z]?[a-z_.-]*$/.test(longest)
  return longest.length < MIN_CORE_LENGTH || longest === secret || isWord ? [] : [longest]
}

/** `known` are the config's secrets. A header is also taken for one by its name. */
export function credentialsOf(url: string, headers: Record<string, string>, known: string[]): string[] {
  const { pathname } = new URL(url)
  const inPath = known.filter((secret) => secret !== '' && pathname.includes(secret))
  const inHeaders = Object.entries(headers).flatMap(([name, value]) => [
    ...known.filter((secret) => value.includes(secret)),
    ...(isCredentialHeader(name, value) ? [value.replace(SCHEME, '')] : []),
    ...(/^basic /i.test(value) ? [secretInBasic(value)] : []),
  ])
  return [...inPath, ...inHeaders]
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
