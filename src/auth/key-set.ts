import { readFile } from 'node:fs/promises'
import { calculateJwkThumbprint, createLocalJWKSet, type JWK } from 'jose'
import { SingleFlight } from '../async/single-flight.js'
import { type Issuer, isUrl, type PublishedKeys, parseKeySet } from '../config/sections/issuers.js'
import { destinationOf } from '../config/url-credentials.js'
import { type OwnRequest, sendAndRead } from '../http/client/buffered.js'
import type { HttpClient } from '../http/client/client.js'
import { CONTENT_DECODERS } from '../http/content-coding.js'
import { headerIn } from '../http/headers.js'

const FRESH_MS = 5 * 60_000
const COOLDOWN_MS = 10_000
const COLD_COOLDOWN_MS = 1000
const TIMEOUT_MS = 5000
const MAX_BYTES = 512 * 1024
/** The headers that Node's `fetch` would send. Some key servers refuse a request that has no `User-Agent`. */
const DOWNLOAD_HEADERS = { accept: '*/*', 'accept-encoding': 'gzip, deflate', 'user-agent': 'node' }

export interface PublicKeys {
  forJwt: ReturnType<typeof createLocalJWKSet>
  byThumbprint: Map<string, JWK>
}

/** An issuer's keys could not be had, and there are no earlier ones. The caller is not at fault. */
export class KeysUnavailable extends Error {}

/** One issuer's public keys: one load at a time, a pause between loads, and the last good keys when a load fails. */
export class KeySet {
  private readonly issuer: Issuer
  private readonly failed: (error: unknown) => void
  private readonly now: () => number
  private keys: PublicKeys | undefined
  private readonly loading = new SingleFlight<void>()
  private staleAt = 0
  private restUntil = 0
  private down = false

  constructor(
    issuer: Issuer,
    private readonly httpClient: HttpClient,
    failed: (error: unknown) => void,
    now = (): number => performance.now(),
  ) {
    this.issuer = issuer
    this.failed = failed
    this.now = now
  }

  /** Runs `attempt` on the keys. If it finds none that fits, it gets one more try on keys loaded afresh. */
  async use<T>(attempt: (keys: PublicKeys) => Promise<T | undefined>): Promise<T | undefined> {
    const known = this.keys
    if (this.now() >= this.staleAt) {
      const loaded = this.load(0)
      // While the key server is down, a caller whom the last good keys serve should not wait for its timeout.
      if (!known || !this.down) await loaded
    }
    const keys = this.keys
    if (!keys) throw new KeysUnavailable(`The keys of ${this.issuer.issuer} cannot be loaded`)
    const found = await attempt(keys)
    if (found !== undefined || keys !== known) return found
    await this.load(COOLDOWN_MS)
    return this.keys && this.keys !== keys ? attempt(this.keys) : undefined
  }

  private async load(restMs: number): Promise<void> {
    if (this.now() < this.restUntil) return
    await this.loading.run(async () => {
      try {
        this.keys = await loadKeys(this.issuer, this.httpClient)
        this.down = false
        this.staleAt = this.now() + FRESH_MS
        this.restUntil = this.now() + restMs
      } catch (error) {
        this.down = true
        this.restUntil = this.now() + (this.keys ? COOLDOWN_MS : COLD_COOLDOWN_MS)
        this.failed(error)
      }
    })
  }
}

async function loadKeys(issuer: Issuer, httpClient: HttpClient): Promise<PublicKeys> {
  const keys = signingKeys(issuer, parseKeySet(await readKeySet(issuer, httpClient)))
  const byThumbprint = new Map<string, JWK>()
  for (const key of keys) {
    // RFC 7517, section 5: a key of a type that is not understood is ignored.
    const thumbprint = await calculateJwkThumbprint(key).catch(() => undefined)
    if (thumbprint) byThumbprint.set(thumbprint, key)
  }
  return { forJwt: createLocalJWKSet({ keys }), byThumbprint }
}

/**
 * A key is trusted only for the use that it states (SPIFFE Trust Domain and Bundle, section 4.2.2; RFC 7517, section
 * 4.2). A trust domain may also publish a plain key set, as SPIRE's OpenID Connect provider does.
 */
function signingKeys({ kind }: Issuer, published: PublishedKeys): JWK[] {
  const { keys } = published
  const hasBundleMembers = 'spiffe_sequence' in published || 'spiffe_refresh_hint' in published
  const isBundle = kind === 'spiffe' && (hasBundleMembers || keys.some(({ use }) => use?.endsWith('-svid')))
  if (!isBundle) return keys.filter(({ use = 'sig' }) => use === 'sig')
  // jose skips a key whose `use` is not `sig`.
  return keys.filter(({ use }) => use === 'jwt-svid').map((key) => ({ ...key, use: 'sig' }))
}

async function readKeySet({ jwks, issuer }: Issuer, httpClient: HttpClient): Promise<Buffer> {
  if (jwks) return isUrl(jwks) ? download(jwks, httpClient) : readFile(jwks)
  const discovery = await download(`${issuer.replace(/\/$/, '')}/.well-known/openid-configuration`, httpClient)
  const metadata = JSON.parse(discovery.toString())
  if (metadata.issuer !== issuer) throw new Error(`The metadata of ${issuer} names another issuer: ${metadata.issuer}`)
  const url = new URL(metadata.jwks_uri)
  if (url.protocol !== 'https:' && url.origin !== new URL(issuer).origin) {
    throw new Error(`The metadata of ${issuer} puts its keys at an address that is not https: ${url}`)
  }
  return download(url.href, httpClient)
}

async function download(configured: string, httpClient: HttpClient): Promise<Buffer> {
  const { url, headers: credentials } = destinationOf(configured)
  const headers = { ...DOWNLOAD_HEADERS, ...credentials }
  const request: OwnRequest = { url, addressPolicy: 'any', headers, timeoutMs: TIMEOUT_MS }
  const response = await sendAndRead(httpClient, request, MAX_BYTES)
  const tooLarge = `${url} sent more than the limit of ${MAX_BYTES / 1024} KiB`
  if (response.status !== 200) throw new Error(`${url} answered ${response.status}`)
  if (response.truncated) throw new Error(tooLarge)
  const decoder = CONTENT_DECODERS.get(headerIn(response.headers, 'content-encoding')?.toLowerCase() ?? '')
  if (decoder === undefined) return response.body
  return decoder.whole(response.body, { maxOutputLength: MAX_BYTES }).catch((error) => {
    throw error instanceof RangeError ? new Error(tooLarge) : error
  })
}
