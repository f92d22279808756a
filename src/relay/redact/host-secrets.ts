import { isCredentialHeader } from '../../config/secret-forms.js'
import type { Redactor } from '../../redaction/redactor.js'
import { SpellingSearch } from '../../redaction/spelling-search.js'
import { plainSpelling, type Spelling, spellingsOf } from '../../redaction/spellings.js'

const SCHEME = /^[A-Za-z][\w-]* +/
/** A key that a reload has replaced may still be good, so this many are kept for each host: years of rotation. */
const MAX_EARLIER_CREDENTIALS = 64
/** A shorter Basic password is taken for a placeholder, such as `x`. The value is a round guess. */
const MIN_PASSWORD_LENGTH = 6
/** A shorter part of a secret could occur by chance, and is not searched for alone. The value is a round guess. */
const MIN_RUN_LENGTH = 12

/** The credentials of each API host. They outlive a reload, and the gateway's redactor learns of them all. */
export class HostSecrets {
  private readonly byHost = new Map<string, Secrets>()

  constructor(private readonly redactor: Redactor) {}

  /** Returns undefined if the host has never been sent a credential. */
  of(hostname: string): Secrets | undefined {
    return this.byHost.get(hostname)
  }

  /** Takes the credentials that a new config sends to each upstream. Several upstreams may share a host. */
  configure(upstreams: { hostname: string; credentials: string[] }[]): void {
    this.redactor.add(...upstreams.flatMap(({ credentials }) => credentials))
    const byHost = new Map<string, string[]>()
    for (const { hostname, credentials } of upstreams)
      byHost.set(hostname, [...(byHost.get(hostname) ?? []), ...credentials])
    for (const [hostname, credentials] of byHost) {
      if (credentials.length > 0) this.getOrCreate(hostname).configure(credentials)
    }
  }

  /** Replaces the access tokens of all hosts. */
  setTokens(tokens: { hostname: string; token: string }[]): void {
    this.redactor.setAccessTokens(tokens.map(({ token }) => token))
    for (const hostname of new Set([...this.byHost.keys(), ...tokens.map((one) => one.hostname)])) {
      this.getOrCreate(hostname).setTokens(tokens.filter((one) => one.hostname === hostname).map(({ token }) => token))
    }
  }

  private getOrCreate(hostname: string): Secrets {
    const secrets = this.byHost.get(hostname) ?? new Secrets()
    this.byHost.set(hostname, secrets)
    return secrets
  }
}

/**
 * The credentials that one host has been sent, which its replies are searched for. Other secrets are left out: the host
 * cannot know them, and a match would only confirm an agent's guess.
 */
export class Secrets {
  private configured: string[] = []
  private tokens = new Set<string>()
  /** The searches for the present credentials, by the arguments that they were built for. */
  private readonly searches = new Map<string, SpellingSearch>()

  configure(credentials: string[]): void {
    const [before, after] = [new Set(this.configured), new Set(credentials)]
    const earlier = this.configured.filter((credential) => !after.has(credential))
    this.configured = [...earlier.slice(-MAX_EARLIER_CREDENTIALS), ...credentials]
    // A reload mostly brings the same credentials, and requests would wait while their searches were built again.
    if (credentials.some((credential) => !before.has(credential))) this.searches.clear()
  }

  setTokens(tokens: string[]): void {
    this.tokens = new Set(tokens)
    this.searches.clear()
  }

  /** The search for a call's reply. It finds the call's `ownToken` even if newer tokens have displaced that one. */
  search(ownToken: string | undefined, isUtf16: boolean): SpellingSearch {
    const displaced = ownToken === undefined || this.tokens.has(ownToken) ? [] : [ownToken]
    const key = `${isUtf16} ${displaced}`
    const known = this.searches.get(key)
    if (known !== undefined) return known
    const secrets = [...this.configured, ...this.tokens, ...displaced]
    const spellings = [...secrets.flatMap(unescapedRunOf).map(plainSpelling), ...secrets.flatMap(spellingsOf)]
    const search = new SpellingSearch([...spellings.map(inUtf8), ...(isUtf16 ? spellings.map(inUtf16) : [])])
    this.searches.set(key, search)
    return search
  }
}

function inUtf8(spelling: Spelling): Spelling {
  return { ...spelling, text: Buffer.from(spelling.text).toString('latin1') }
}

/** Encodes a spelling as UTF-16. The last byte is dropped, so that the result matches in either byte order. */
function inUtf16({ text }: Spelling): Spelling {
  return plainSpelling(Buffer.from(text, 'utf16le').subarray(0, -1).toString('latin1'))
}

/**
 * A secret's longest run without punctuation, if that is distinctive. There are too many ways to escape punctuation to
 * list them all, but none of them changes this run.
 */
function unescapedRunOf(secret: string): string[] {
  const [longest = ''] = secret.split(/[^\w.-]/).sort((a, b) => b.length - a.length)
  const isWord = /^[A-Z]?[a-z_.-]*$/.test(longest)
  return longest.length < MIN_RUN_LENGTH || longest === secret || isWord ? [] : [longest]
}

/**
 * The credentials in an upstream's configured URL and headers. They are the config's `known` secrets that occur there,
 * and the values of headers whose names say that they hold one.
 */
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

/** The secret in a Basic header is the password, or the user's name for APIs that take their key there. */
function secretInBasic(value: string): string {
  const [user = '', ...rest] = Buffer.from(value.slice('basic '.length), 'base64').toString().split(':')
  const password = rest.join(':')
  return password.length < MIN_PASSWORD_LENGTH ? user : password
}
