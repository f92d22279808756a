// The client's side of the admission protocol (docs/admission.md). It needs nothing but Node.

import { setTimeout as sleep } from 'node:timers/promises'
import { readWhole } from '../async/read-bounded.js'
import { SingleFlight } from '../async/single-flight.js'
import { createProver, type Prover } from './dpop.js'
import { DEVICE_CODE, JWT_TYPE, TOKEN_EXCHANGE, TOKEN_HEADER } from './protocol.js'

const MAX_REPLY_BYTES = 256 * 1024
const TIMEOUT_MS = 15_000
const MAX_PENDING_S = 24 * 3600
const MAX_POLL_GAP_S = 60

export type ContractAction = 'read' | 'write' | 'irreversible'

/** What to ask for. The site grants the lesser of this and its offer; an omitted part is left to the offer. */
export interface Ask {
  actions?: ContractAction[]
  locations?: string[]
  purpose?: string
  limits?: { calls?: number; writes?: number; bytes?: number; in_flight?: number; rate?: string }
}

export type ContractTerms = Ask & Required<Pick<Ask, 'actions' | 'locations' | 'limits'>> & { ttl?: string }

export interface PublishedOffer extends ContractTerms {
  /** Whose identities this offer is for. */
  issuer: string
  identity: 'jwt' | 'spiffe' | 'web-bot-auth'
  dpop: boolean
}

/** What a site publishes about getting in. `origin` is also the audience of identity tokens. */
export interface SiteMetadata {
  origin: string
  tokenEndpoint: string
  revocationEndpoint: string
  offers: PublishedOffer[]
}

export interface Contract {
  id: string
  terms: ContractTerms
  /** Milliseconds since 1970, by this machine's clock. */
  endsAt: number
}

export interface Pending {
  userCode: string
  verificationUri: string
}

export type Send = (url: string, init: RequestInit) => Promise<Response>

export interface NegotiateOptions {
  /** Returns the workload's JWT for an audience. It is called again for every new token. */
  identity(audience: string): string | Promise<string>
  ask?: Ask
  /** Called once when the terms wait for a person. Throw to stop waiting. */
  onPending?(pending: Pending): void
  /** Carries the requests to the site's own endpoints. Default: `fetch`. */
  send?: Send
  signal?: AbortSignal
}

/** The site said no, or did not speak the protocol. */
export class NegotiationError extends Error {
  /** OAuth's error code, or `invalid_response`. */
  readonly error: string
  /** The refusal's code, such as `revoked`, where the site gave one. */
  readonly code: string | undefined

  constructor(error: string, message: string, code?: string) {
    super(message)
    this.name = 'NegotiationError'
    this.error = error
    this.code = code
  }
}

type JsonBody = Record<string, unknown>

/** Whether a reply is a site's request for a contract, as opposed to a 401 of the origin behind it. */
export function asksForContract(status: number, challenge: string | null | undefined): boolean {
  return status === 401 && /\brealm="admission"/.test(challenge ?? '')
}

/**
 * Reads a site's metadata (RFC 8414). Every endpoint must be on the site's own origin, so that one site cannot
 * collect an identity token that another would accept.
 */
export async function discover(
  origin: string,
  options: Pick<NegotiateOptions, 'send' | 'signal'> = {},
): Promise<SiteMetadata> {
  const metadata = await call(`${origin}/.well-known/oauth-authorization-server`, {}, options)
  const own = (name: string): string => {
    const url = metadata[name]
    if (typeof url === 'string' && URL.canParse(url) && new URL(url).origin === origin) return url
    throw new NegotiationError('invalid_response', `${name} in the metadata of ${origin} is not on that origin`)
  }
  own('issuer')
  const offers = Array.isArray(metadata.admission_offers) ? metadata.admission_offers.filter(isTerms) : []
  return {
    origin,
    tokenEndpoint: own('token_endpoint'),
    revocationEndpoint: own('revocation_endpoint'),
    // isTerms has checked what is relied on; the rest is only compared.
    offers: offers as PublishedOffer[],
  }
}

interface AccessToken {
  value: string
  bound: boolean
  renewAt: number
  contract: Contract
}

/** What one request needs in order to pass. */
export interface Admission {
  headers: Record<string, string>
  contract: Contract
  /** Call when the site answers 401, so that the next request gets a new token. */
  discard(): void
}

/** One workload's contract with one site. It gets tokens as they are needed, one exchange at a time. */
export class Negotiator {
  private readonly site: SiteMetadata
  private readonly options: NegotiateOptions
  private readonly prove: Prover | undefined
  private token: AccessToken | undefined
  private readonly exchange = new SingleFlight<AccessToken>()

  constructor(site: SiteMetadata, options: NegotiateOptions) {
    this.site = site
    this.options = options
    this.prove = site.offers.some((offer) => offer.dpop) ? createProver() : undefined
  }

  /** Whether `admit` would answer without asking the site. */
  get ready(): boolean {
    return this.token !== undefined && Date.now() < this.token.renewAt
  }

  async admit(method: string, url: string): Promise<Admission> {
    const token = await this.current()
    const headers: Record<string, string> = { [TOKEN_HEADER]: `${token.bound ? 'DPoP' : 'Bearer'} ${token.value}` }
    if (token.bound && this.prove) headers.dpop = this.prove(method, url, token.value)
    const discard = (): void => {
      if (this.token === token) this.token = undefined
    }
    return { headers, contract: token.contract, discard }
  }

  /** Gives the token up (RFC 7009). The contract and what it has spent remain. */
  async release(): Promise<void> {
    const token = this.token
    this.token = undefined
    if (token) await this.post(this.site.revocationEndpoint, { token: token.value })
  }

  private async current(): Promise<AccessToken> {
    if (this.token && this.ready) return this.token
    return this.exchange.run(() => this.negotiate())
  }

  private async negotiate(): Promise<AccessToken> {
    const { identity, ask } = this.options
    let reply = await this.post(this.site.tokenEndpoint, {
      grant_type: TOKEN_EXCHANGE,
      subject_token_type: JWT_TYPE,
      subject_token: meantFor(this.site.origin, await identity(this.site.origin)),
      authorization_details: JSON.stringify([{ type: 'admission', ...ask }]),
    })
    if (reply.error === 'authorization_pending') reply = await this.poll(reply)
    this.token = readToken(reply)
    return this.token
  }

  /** RFC 8628, section 3.5. The site says how long to wait, within our own bounds. */
  private async poll(pending: JsonBody): Promise<JsonBody> {
    const { onPending, signal } = this.options
    onPending?.({ userCode: String(pending.user_code), verificationUri: String(pending.verification_uri) })
    const form = { grant_type: DEVICE_CODE, device_code: String(pending.device_code) }
    const endsAt = Date.now() + Math.min(Number(pending.expires_in) || 0, MAX_PENDING_S) * 1000
    let seconds = Math.max(1, Number(pending.interval) || 5)
    do {
      await sleep(Math.min(seconds, MAX_POLL_GAP_S) * 1000, undefined, { signal })
      const reply = await this.post(this.site.tokenEndpoint, form)
      if (reply.error === 'slow_down') seconds += 5
      else if (reply.error !== 'authorization_pending') return reply
    } while (Date.now() < endsAt)
    throw new NegotiationError('expired_token', `Nobody at ${this.site.origin} decided in time`)
  }

  private post(url: string, form: Record<string, string>): Promise<JsonBody> {
    const headers: Record<string, string> = { 'content-type': 'application/x-www-form-urlencoded' }
    if (this.prove) headers.dpop = this.prove('POST', url)
    return call(url, { method: 'POST', headers, body: new URLSearchParams(form).toString() }, this.options)
  }
}

/** Any site can ask for a contract, and could spend a token that was made for another. */
function meantFor(origin: string, identity: string): string {
  const jwt = identity.trim()
  const audiences = [objectIn(Buffer.from(jwt.split('.')[1] ?? '', 'base64url'))?.aud].flat()
  if (audiences.some((audience) => URL.parse(String(audience))?.origin === origin)) return jwt
  throw new NegotiationError(
    'invalid_request',
    `The identity is not a JWT for the audience ${origin}, and was not sent`,
  )
}

async function call(
  url: string,
  init: RequestInit,
  options: Pick<NegotiateOptions, 'send' | 'signal'>,
): Promise<JsonBody> {
  const timeout = AbortSignal.timeout(TIMEOUT_MS)
  const signal = options.signal ? AbortSignal.any([options.signal, timeout]) : timeout
  const response = await (options.send ?? fetch)(url, { ...init, signal, redirect: 'manual' })
  const body = await readWhole(response.body ?? [], MAX_REPLY_BYTES)
  if (body === undefined) throw new NegotiationError('invalid_response', `${url} sent over ${MAX_REPLY_BYTES} bytes`)
  // Node 20 collects a timeout that only `AbortSignal.any` refers to, and it then never fires.
  timeout.throwIfAborted()
  const reply = objectIn(body)
  if (reply !== undefined) return reply
  throw new NegotiationError('invalid_response', `${url} answered ${response.status} without JSON`)
}

function objectIn(bytes: Buffer): JsonBody | undefined {
  try {
    return { ...JSON.parse(bytes.toString()) }
  } catch {
    // A body that is not JSON has no object, which each caller handles.
    return undefined
  }
}

function readToken(reply: JsonBody): AccessToken {
  const { access_token: value, contract_id: id, error, code } = reply
  if (typeof error === 'string') {
    throw new NegotiationError(
      error,
      String(reply.error_description ?? error),
      typeof code === 'string' ? code : undefined,
    )
  }
  const terms: unknown = Array.isArray(reply.authorization_details) ? reply.authorization_details[0] : undefined
  const lifeMs = Number(reply.expires_in) * 1000
  if (typeof value !== 'string' || !/^[\w.~+/=-]+$/.test(value) || typeof id !== 'string' || !isTerms(terms)) {
    throw new NegotiationError('invalid_response', 'The token reply lacks access_token, contract_id or the terms')
  }
  return {
    value,
    bound: String(reply.token_type).toLowerCase() === 'dpop',
    renewAt: Date.now() + lifeMs * 0.9,
    contract: { id, terms, endsAt: Date.now() + Number(reply.contract_expires_in) * 1000 },
  }
}

function isTerms(value: unknown): value is ContractTerms {
  const { actions, locations, limits }: JsonBody = Object(value)
  const isStrings = (list: unknown): boolean => Array.isArray(list) && list.every((item) => typeof item === 'string')
  return isStrings(actions) && isStrings(locations) && typeof limits === 'object' && limits !== null
}
