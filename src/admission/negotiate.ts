// The client's side of the admission protocol (docs/admission.md). It needs nothing but Node.

import { setTimeout as sleep } from 'node:timers/promises'
import { SingleFlight } from '../async/single-flight.js'
import { createProver, type Prover } from './dpop.js'
import { DEVICE_CODE, JWT_TYPE, TOKEN_EXCHANGE, TOKEN_HEADER } from './protocol.js'

// These four limits keep a site from holding a client's memory or time. Each is a round guess.
/** Limits a site's metadata, and each reply of its token endpoint. */
const MAX_REPLY_BYTES = 256 * 1024
/** Limits one request to a site's own endpoints. */
const TIMEOUT_MS = 15_000
/** Limits the whole wait for a person's decision. */
const MAX_PENDING_S = 24 * 3600
/** Limits the wait between two polls for that decision. */
const MAX_POLL_GAP_S = 60

/** A token is replaced after this share of its life, so that it does not expire on the way to the site. */
const RENEW_AT_SHARE_OF_LIFE = 0.9

export type ContractAction = 'read' | 'write' | 'irreversible'

/** What to ask for. The site grants the lesser of this and its offer; an omitted part is left to the offer. */
export interface Ask {
  actions?: ContractAction[]
  locations?: string[]
  purpose?: string
  limits?: { calls?: number; writes?: number; bytes?: number; in_flight?: number; rate?: string }
}

/** The terms of an offer or of a contract, as a site states them. */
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
  offers: PublishedOffer[]
}

export interface Contract {
  id: string
  terms: ContractTerms
  /** When the contract ends, in milliseconds since 1970 by this machine's clock. */
  endsAt: number
}

/** The code and the page with which a person at the site can decide on terms that wait for them. */
export interface Pending {
  userCode: string
  verificationUri: string
}

/** Sends one request to a site's own endpoints, as `fetch` would. */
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

/** How to reach a site. The SDK sends with `fetch`, and the egress door through its own pacing and address guard. */
type SiteTransport = { send: Send; signal?: AbortSignal }

/** The site said no, or did not speak the protocol. */
export class NegotiationError extends Error {
  override name = 'NegotiationError'

  constructor(
    /** OAuth's error code, or `invalid_response`. */
    readonly error: string,
    message: string,
    /** The refusal's code, such as `revoked`, where the site gave one. */
    readonly code: string | undefined = undefined,
  ) {
    super(message)
  }
}

type JsonBody = Record<string, unknown>

/** Whether a reply is a site's request for a contract, as opposed to a 401 of the origin behind it. */
export function asksForContract(status: number, challenge: string | null | undefined): boolean {
  return status === 401 && isAdmissionChallenge(challenge)
}

/** Whether a value of `WWW-Authenticate` is a site's own. */
export function isAdmissionChallenge(challenge: string | null | undefined): boolean {
  return /\brealm="admission"/.test(challenge ?? '')
}

/**
 * Reads a site's metadata (RFC 8414). Every endpoint must be on the site's own origin, so that one site cannot
 * collect an identity token that another would accept.
 */
export async function discover(origin: string, transport: SiteTransport): Promise<SiteMetadata> {
  const metadata = await requestJson(`${origin}/.well-known/oauth-authorization-server`, {}, transport)
  const sameOriginUrl = (name: string): string => {
    const url = metadata[name]
    if (typeof url === 'string' && URL.canParse(url) && new URL(url).origin === origin) return url
    throw new NegotiationError('invalid_response', `${name} in the metadata of ${origin} is not on that origin`)
  }
  sameOriginUrl('issuer')
  const tokenEndpoint = sameOriginUrl('token_endpoint')
  sameOriginUrl('revocation_endpoint')
  const offers = Array.isArray(metadata.admission_offers) ? metadata.admission_offers.filter(isTerms) : []
  // `isTerms` has checked the members that are relied on. The others are only compared.
  return { origin, tokenEndpoint, offers: offers as PublishedOffer[] }
}

interface AccessToken {
  value: string
  /** Whether the token is bound to our DPoP key, so that each request needs a proof. */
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
  private readonly prove: Prover | undefined
  private token: AccessToken | undefined
  private readonly exchange = new SingleFlight<AccessToken>()

  constructor(
    private readonly site: SiteMetadata,
    private readonly options: NegotiateOptions & SiteTransport,
  ) {
    this.prove = site.offers.some((offer) => offer.dpop) ? createProver() : undefined
  }

  /** Whether `admit` would answer without asking the site. */
  get ready(): boolean {
    return this.token !== undefined && Date.now() < this.token.renewAt
  }

  /** Gives the headers for one request. It negotiates first if there is no fresh token. */
  async admit(method: string, url: string): Promise<Admission> {
    const token = this.token && this.ready ? this.token : await this.exchange.run(() => this.negotiate())
    const headers: Record<string, string> = { [TOKEN_HEADER]: `${token.bound ? 'DPoP' : 'Bearer'} ${token.value}` }
    if (token.bound && this.prove) headers.dpop = this.prove(method, url, token.value)
    const discard = (): void => {
      if (this.token === token) this.token = undefined
    }
    return { headers, contract: token.contract, discard }
  }

  private async negotiate(): Promise<AccessToken> {
    const { identity, ask } = this.options
    let reply = await this.postToTokenEndpoint({
      grant_type: TOKEN_EXCHANGE,
      subject_token_type: JWT_TYPE,
      subject_token: checkAudience(this.site.origin, await identity(this.site.origin)),
      authorization_details: JSON.stringify([{ type: 'admission', ...ask }]),
    })
    if (reply.error === 'authorization_pending') reply = await this.poll(reply)
    this.token = readToken(reply)
    return this.token
  }

  /** Polls for a person's decision (RFC 8628 §3.5). The site says how long to wait, within our own bounds. */
  private async poll(pending: JsonBody): Promise<JsonBody> {
    const { onPending, signal } = this.options
    onPending?.({ userCode: String(pending.user_code), verificationUri: String(pending.verification_uri) })
    const form = { grant_type: DEVICE_CODE, device_code: String(pending.device_code) }
    const endsAt = Date.now() + Math.min(Number(pending.expires_in) || 0, MAX_PENDING_S) * 1000
    let intervalS = Math.max(1, Number(pending.interval) || 5)
    do {
      await sleep(Math.min(intervalS, MAX_POLL_GAP_S) * 1000, undefined, { signal })
      const reply = await this.postToTokenEndpoint(form)
      if (reply.error === 'slow_down') intervalS += 5
      else if (reply.error !== 'authorization_pending') return reply
    } while (Date.now() < endsAt)
    throw new NegotiationError('expired_token', `Nobody at ${this.site.origin} decided in time`)
  }

  private postToTokenEndpoint(form: Record<string, string>): Promise<JsonBody> {
    const url = this.site.tokenEndpoint
    const headers: Record<string, string> = { 'content-type': 'application/x-www-form-urlencoded' }
    if (this.prove) headers.dpop = this.prove('POST', url)
    return requestJson(url, { method: 'POST', headers, body: new URLSearchParams(form).toString() }, this.options)
  }
}

/** Returns the JWT only if it was made for this origin. Any site can ask for one, and could spend another site's. */
function checkAudience(origin: string, identity: string): string {
  const jwt = identity.trim()
  const audiences = [parseObject(Buffer.from(jwt.split('.')[1] ?? '', 'base64url'))?.aud].flat()
  if (audiences.some((audience) => URL.parse(String(audience))?.origin === origin)) return jwt
  throw new NegotiationError(
    'invalid_request',
    `The identity is not a JWT for the audience ${origin}, and was not sent`,
  )
}

async function requestJson(url: string, init: RequestInit, { send, signal }: SiteTransport): Promise<JsonBody> {
  const timeout = AbortSignal.timeout(TIMEOUT_MS)
  const abortOrTimeout = signal ? AbortSignal.any([signal, timeout]) : timeout
  const response = await send(url, { ...init, signal: abortOrTimeout, redirect: 'manual' })
  const chunks: Uint8Array[] = []
  let bytes = 0
  for await (const chunk of response.body ?? []) {
    bytes += chunk.length
    if (bytes > MAX_REPLY_BYTES)
      throw new NegotiationError('invalid_response', `${url} sent over ${MAX_REPLY_BYTES} bytes`)
    chunks.push(chunk)
  }
  // This use keeps the timeout alive. Node 20 collects one that only `AbortSignal.any` refers to, and it never fires.
  timeout.throwIfAborted()
  const reply = parseObject(Buffer.concat(chunks))
  if (reply !== undefined) return reply
  throw new NegotiationError('invalid_response', `${url} answered ${response.status} without JSON`)
}

function parseObject(bytes: Buffer): JsonBody | undefined {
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
    const message = String(reply.error_description ?? error)
    throw new NegotiationError(error, message, typeof code === 'string' ? code : undefined)
  }
  const terms: unknown = Array.isArray(reply.authorization_details) ? reply.authorization_details[0] : undefined
  const lifeMs = Number(reply.expires_in) * 1000
  if (typeof value !== 'string' || !/^[\w.~+/=-]+$/.test(value) || typeof id !== 'string' || !isTerms(terms)) {
    throw new NegotiationError('invalid_response', 'The token reply lacks access_token, contract_id or the terms')
  }
  return {
    value,
    bound: String(reply.token_type).toLowerCase() === 'dpop',
    renewAt: Date.now() + lifeMs * RENEW_AT_SHARE_OF_LIFE,
    contract: { id, terms, endsAt: Date.now() + Number(reply.contract_expires_in) * 1000 },
  }
}

function isTerms(value: unknown): value is ContractTerms {
  const { actions, locations, limits }: JsonBody = Object(value)
  const isStrings = (list: unknown): boolean => Array.isArray(list) && list.every((item) => typeof item === 'string')
  return isStrings(actions) && isStrings(locations) && typeof limits === 'object' && limits !== null
}
