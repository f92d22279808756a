import type { Duplex } from 'node:stream'
import { type Admission, type Contract, isAdmissionChallenge, type SiteMetadata } from '../../../admission/negotiate.js'
import { TOKEN_HEADER } from '../../../admission/protocol.js'
import type { Outcome } from '../../../gate/draw.js'
import { withdrawn } from '../../../gate/forwarder.js'
import { Refusal } from '../../../grants/refusal.js'
import { prefixTest } from '../../../grants/scope/pattern.js'
import type { PaceReservation } from '../../../hosts/pace/reservation.js'
import type { ResponseHandler } from '../../../http/client/upstream-call.js'
import { type HeaderList, headerIn, without } from '../../../http/headers.js'
import { retryAfterMs } from '../../../http/retry-after.js'
import { REFUSAL_HEADER } from '../../../http/server/refusal-response.js'
import { refusalForFault } from '../../../store/faults.js'
import type { SharedResponse } from '../collapse/shared-response.js'
import type { EgressRequest } from '../request.js'
import { OriginCall, type OriginRequest } from '../upstream/origin-call.js'
import { type ContractClient, isDeclined, REVOKED_MS } from './contract-client.js'
import type { ContractSlot } from './contract-state.js'

/** A site's response that asks for a contract: a 401, or a 429 once the share of declared agents is spent. */
interface Challenge {
  status: number
  headers: HeaderList
  chunks: Buffer[]
  bytes: number
}

/** The largest body of a challenge that is held while a contract is negotiated. The value is a round guess. */
const MAX_CHALLENGE_BYTES = 64 * 1024

/**
 * Sends an agent's request to its host, under a contract if the host is a site that asks for one. The agent sees only
 * the final response. Most requests never leave the first of these states:
 * - Plain: the request is sent as it is, and its response passes through.
 * - Challenged (`challenge` is set): a response that asks for a contract is being read, and is withheld.
 * - Negotiating: the call gets a contract and waits for a `slot` in its terms, without the host's permit meanwhile.
 * - Admitted (`admission` is set): the request is sent with the contract's token.
 *
 * A request to a site whose offers are known starts by negotiating. Only one challenge is answered.
 */
export class ContractCall implements ResponseHandler {
  private call: OriginCall | undefined
  private admission: Admission | undefined
  private slot: ContractSlot | undefined
  private challenge: Challenge | undefined
  /** The challenge that is being answered. It is kept so that it can be passed on if we get no contract. */
  private answered: Challenge | undefined
  private challenges = 0
  /** Whether the permit that the request came with is still unused and held. */
  private hasPermit = true
  private isAborted = false

  constructor(
    private readonly contracts: ContractClient,
    private readonly request: EgressRequest,
    private readonly originRequest: OriginRequest,
    private readonly reservation: PaceReservation,
    private readonly response: SharedResponse,
  ) {}

  get sent(): Outcome['sent'] {
    return this.challenges > 0 ? 'yes' : (this.call?.sent ?? 'no')
  }

  send(): void {
    const site = this.contracts.knownOffers(this.request.host)
    if (site === undefined || this.hasOwnToken()) this.dispatch(this.originRequest.headers)
    else this.runStep(this.sendUnderContract(site))
  }

  /** Breaks the call off. The `SharedResponse` is not called again. */
  abort(): void {
    this.isAborted = true
    this.call?.abort()
    this.slot?.end()
    this.reservation.leave()
  }

  head(status: number, headers: HeaderList): void {
    this.slot?.answered()
    const mayChallenge = status === 401 || (status === 429 && this.admission === undefined)
    const challenged = mayChallenge && isAdmissionChallenge(headerIn(headers, 'www-authenticate'))
    const code = this.admission && status >= 400 ? headerIn(headers, REFUSAL_HEADER) : undefined
    if (challenged && !this.hasOwnToken()) this.challenge = { status, headers, chunks: [], bytes: 0 }
    else if (code !== undefined) this.refuse(this.onContractRefusal(status, code, headers))
    else this.response.head(status, this.admission ? markPrivate(headers) : headers)
  }

  data(chunk: Buffer, resume: () => void): boolean {
    const challenge = this.challenge
    if (challenge === undefined) return this.response.data(chunk, resume)
    challenge.chunks.push(chunk)
    challenge.bytes += chunk.length
    if (challenge.bytes > MAX_CHALLENGE_BYTES)
      this.refuse(new Refusal('upstream_failed', 'The site sent a challenge of over 64 KiB.'))
    return true
  }

  end(): void {
    this.slot?.end()
    if (this.challenge === undefined) this.response.end()
    else this.runStep(this.answerChallenge(this.challenge))
  }

  fail(why: Refusal): void {
    this.slot?.end()
    this.response.fail(why)
  }

  upgrade(headers: HeaderList, socket: Duplex): void {
    this.slot?.answered()
    socket.once('close', () => this.slot?.end())
    this.response.upgrade(headers, socket)
  }

  private dispatch(headers: HeaderList): void {
    const { services, identity } = this.contracts
    const { host, method, path } = this.originRequest
    const signed = host.isWebsite ? identity.signed(headers, method, host.base + path) : headers
    const outgoing =
      signed === this.originRequest.headers ? this.originRequest : { ...this.originRequest, headers: signed }
    this.call = new OriginCall(services.httpClient, outgoing, this.reservation, this)
    this.call.send()
  }

  /** Sends the request again under a contract. If the site offers us none, its challenge is passed on. */
  private async answerChallenge(challenge: Challenge): Promise<Refusal | undefined> {
    this.challenges++
    this.hasPermit = false
    this.challenge = undefined
    this.answered = challenge
    this.admission?.discard()
    this.admission = undefined
    const site = await this.contracts.discover(this.request)
    if (this.isAborted) return undefined
    if (site === undefined) return this.passOn(challenge)
    const { body, host } = this.originRequest
    if (this.challenges > 1) {
      return new Refusal('host_refused', `${host.name} does not accept its own contract here. Do not retry.`)
    }
    if (body === null || Buffer.isBuffer(body)) return this.sendUnderContract(site)
    return new Refusal('host_backoff', `${host.name} asked for a contract and did not take this. Send it again.`)
  }

  private async sendUnderContract(site: SiteMetadata): Promise<Refusal | undefined> {
    const { contracts, request, originRequest } = this
    // A contract is one task's, so what it fetches is not shared.
    this.response.dismissFollowers()
    if (!contracts.negotiator(request, site).ready) this.releasePermit()
    const first = await contracts.admit(request, site)
    if (first instanceof Refusal) return isDeclined(first) ? this.sendWithoutContract(first) : first
    if (!covers(first.contract, request)) {
      const detail = "The site's contract for this task does not cover this. Do not retry it."
      return this.sendWithoutContract(new Refusal('host_refused', detail, { reason: 'out_of_scope' }))
    }

    const state = contracts.stateOf(request)
    const slot = await state.acquire(first.contract, request.host.maxWaitMs, () => this.releasePermit())
    if (slot instanceof Refusal) return slot
    this.slot = slot
    // The headers are made again after the waits, since their proof of possession is valid only for a moment.
    const admission = (await this.regainPermit()) ?? (await contracts.admit(request, site))
    if (admission instanceof Refusal) return admission
    if (this.isAborted) return withdrawn()
    this.admission = admission
    const kept = without(originRequest.headers, (name) => Object.hasOwn(admission.headers, name))
    this.dispatch([...kept, ...Object.entries(admission.headers).flat()])
    return undefined
  }

  /**
   * What no contract covers may be open to anyone. If the site has already challenged this request, a 429 stands as it
   * came, and a 401 becomes `why`.
   */
  private async sendWithoutContract(why: Refusal): Promise<Refusal | undefined> {
    if (this.answered?.status === 429) return this.passOn(this.answered)
    const refusal = this.challenges > 0 ? why : await this.regainPermit()
    if (refusal === undefined) this.dispatch(this.originRequest.headers)
    return refusal
  }

  private passOn({ status, headers, chunks }: Challenge): undefined {
    if (this.isAborted) return
    this.response.head(status, headers)
    for (const chunk of chunks) this.response.data(chunk, () => undefined)
    this.response.end()
  }

  /** Releases the permit before a wait, since other tasks and the negotiation need it. Returns false once aborted. */
  private releasePermit(): boolean {
    this.hasPermit = false
    this.reservation.leave()
    return !this.isAborted
  }

  private async regainPermit(): Promise<Refusal | undefined> {
    const { reservation } = this
    const mustWait = !this.hasPermit && !this.isAborted
    const refusal = mustWait ? (reservation.hostState.refusal() ?? (await reservation.wait())) : undefined
    return this.isAborted ? withdrawn() : refusal
  }

  /** Turns a refusal under one task's contract into ours, so that it does not slow or close the host for the fleet. */
  private onContractRefusal(status: number, code: string, headers: HeaderList): Refusal {
    const reason = code.slice(0, 40)
    const detail = `${this.request.host.name} refused this under the task's contract: ${reason}.`
    if (status === 429 || status === 503) {
      const retry_after_ms = retryAfterMs(headerIn(headers, 'retry-after'), Date.now())
      return new Refusal('host_backoff', detail, { reason, retry_after_ms })
    }
    if (status >= 500) return new Refusal('upstream_failed', detail)
    const refusal = new Refusal('host_refused', `${detail} Do not retry.`, { reason })
    if (code === 'revoked') this.contracts.stateOf(this.request).suspend(refusal, REVOKED_MS)
    if (code === 'revoked' || code === 'expired') this.admission?.discard()
    return refusal
  }

  /** Runs an asynchronous step, and ends the call if the step gives a refusal or throws. */
  private runStep(step: Promise<Refusal | undefined>): void {
    step.then(
      (refusal) => refusal && this.refuse(refusal),
      (error: unknown) => this.refuse(refusalForFault(error, this.contracts.services.log)),
    )
  }

  private refuse(why: Refusal): void {
    const wasAborted = this.isAborted
    this.abort()
    if (wasAborted) return
    this.response.dismissFollowers()
    this.response.fail(why)
  }

  /** Whether the agent negotiates for itself, in which case the gateway does not. */
  private hasOwnToken(): boolean {
    const { headers } = this.request.cacheRequest
    const authorization = headerIn(headers, 'authorization') ?? ''
    return headerIn(headers, TOKEN_HEADER) !== undefined || /^(bearer|dpop) +mgt_/i.test(authorization)
  }
}

function covers({ terms }: Contract, { host, path, operation }: EgressRequest): boolean {
  const prefixes = terms.locations
    .filter((url) => url.startsWith(`${host.base}/`))
    .map((url) => prefixTest(url.slice(host.base.length)))
  return (
    terms.actions.includes(operation.class) &&
    path.interpretations.every((interpretation) => prefixes.some((test) => test(interpretation)))
  )
}

/** Keeps a contract's response out of the cache. Its `RateLimit` goes, since the agent does not know that budget. */
function markPrivate(headers: HeaderList): HeaderList {
  const kept = without(headers, (name) => name.startsWith('ratelimit'))
  if (!/(^|,)\s*private\s*(,|$)/i.test(headerIn(kept, 'cache-control') ?? '')) kept.push('cache-control', 'private')
  return kept
}
