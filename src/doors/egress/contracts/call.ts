import type { Duplex } from 'node:stream'
import {
  type Admission,
  type SiteMetadata as Admitting,
  asksForContract,
  type Contract,
} from '../../../admission/negotiate.js'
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

const MAX_CHALLENGE_BYTES = 64 * 1024

/**
 * An agent's request to an origin. If the site asks for a contract it gets one, waits until the terms allow the
 * request, and sends it again; the agent sees only the outcome.
 */
export class ContractCall implements ResponseHandler {
  private call: OriginCall | undefined
  private earlier: Outcome['sent'] = 'no'
  private admission: Admission | undefined
  private turn: ContractSlot | undefined
  /** A 401 that asks for a contract, kept back in case we cannot get one. */
  private challenge: { headers: HeaderList; chunks: Buffer[]; bytes: number } | undefined
  private challenges = 0
  private placed = true
  private over = false

  constructor(
    private readonly contracts: ContractClient,
    private readonly request: EgressRequest,
    private readonly originRequest: OriginRequest,
    private readonly place: PaceReservation,
    private readonly exchange: SharedResponse,
  ) {}

  get sent(): Outcome['sent'] {
    return this.earlier === 'yes' ? 'yes' : (this.call?.sent ?? 'no')
  }

  send(): void {
    const site = this.contracts.known(this.request.host)
    if (site === undefined || this.hasOwnToken()) this.dispatch(this.originRequest.headers)
    else this.run(this.sendUnderContract(site))
  }

  /** The sink hears no more. */
  abort(): void {
    this.over = true
    this.call?.abort()
    this.turn?.end()
    this.place.leave()
  }

  head(status: number, headers: HeaderList): void {
    this.turn?.answered()
    const challenged = status === 401 && asksForContract(status, headerIn(headers, 'www-authenticate'))
    const code = this.admission && status >= 400 ? headerIn(headers, REFUSAL_HEADER) : undefined
    if (challenged && !this.hasOwnToken()) this.challenge = { headers, chunks: [], bytes: 0 }
    else if (code !== undefined) this.refuse(this.hearRefusal(status, code, headers))
    else this.exchange.head(status, this.admission ? personal(headers) : headers)
  }

  data(chunk: Buffer, resume: () => void): boolean {
    const challenge = this.challenge
    if (challenge === undefined) return this.exchange.data(chunk, resume)
    challenge.chunks.push(chunk)
    challenge.bytes += chunk.length
    if (challenge.bytes > MAX_CHALLENGE_BYTES)
      this.refuse(new Refusal('upstream_failed', 'The site sent a 401 of over 64 KiB.'))
    return true
  }

  end(): void {
    this.turn?.end()
    if (this.challenge === undefined) this.exchange.end()
    else this.run(this.answerChallenge(this.challenge))
  }

  fail(why: Refusal): void {
    this.turn?.end()
    this.exchange.fail(why)
  }

  upgrade(headers: HeaderList, socket: Duplex): void {
    this.turn?.answered()
    socket.once('close', () => this.turn?.end())
    this.exchange.upgrade(headers, socket)
  }

  private dispatch(headers: HeaderList): void {
    const { services, credentials } = this.contracts
    const { originRequest } = this
    const { host, method, path } = originRequest
    const sent = host.isWebsite ? credentials.signed(headers, method, host.base + path) : headers
    this.call = new OriginCall(
      services.httpClient,
      sent === originRequest.headers ? originRequest : { ...originRequest, headers: sent },
      this.place,
      this,
    )
    this.call.send()
  }

  private async answerChallenge({
    headers,
    chunks,
  }: {
    headers: HeaderList
    chunks: Buffer[]
  }): Promise<Refusal | undefined> {
    this.earlier = 'yes'
    this.placed = false
    this.challenge = undefined
    this.admission?.discard()
    this.admission = undefined
    const site = await this.contracts.discover(this.request)
    if (this.over) return undefined
    if (site === undefined) {
      this.exchange.head(401, headers)
      for (const chunk of chunks) this.exchange.data(chunk, () => undefined)
      this.exchange.end()
      return undefined
    }
    const { body, host } = this.originRequest
    if (++this.challenges > 1) {
      return new Refusal('host_refused', `${host.name} does not accept its own contract here. Do not retry.`)
    }
    if (body === null || Buffer.isBuffer(body)) return this.sendUnderContract(site)
    return new Refusal('host_backoff', `${host.name} asked for a contract and did not take this. Send it again.`)
  }

  private async sendUnderContract(site: Admitting): Promise<Refusal | undefined> {
    const { contracts, request: errand, originRequest } = this
    // A contract is one task's, and so is what it fetches.
    this.exchange.keepToLeader()
    if (!contracts.negotiator(errand, site).ready) this.stepAside()
    const first = await contracts.admit(errand, site)
    if (first instanceof Refusal) return isDeclined(first) ? this.sendWithout(first) : first
    if (!covers(first.contract, errand)) {
      const detail = "The site's contract for this task does not cover this. Do not retry it."
      return this.sendWithout(new Refusal('host_refused', detail, { reason: 'out_of_scope' }))
    }

    const turn = await contracts.holding(errand).turn(first.contract, errand.host.maxWaitMs, () => this.stepAside())
    if (turn instanceof Refusal) return turn
    this.turn = turn
    // Asked for again after the waits, since a proof is good only for a moment.
    const admission = (await this.regainPlace()) ?? (await contracts.admit(errand, site))
    if (admission instanceof Refusal) return admission
    if (this.over) return withdrawn()
    this.admission = admission
    const own = without(originRequest.headers, (name) => Object.hasOwn(admission.headers, name))
    this.dispatch([...own, ...Object.entries(admission.headers).flat()])
    return undefined
  }

  /** What no contract covers may be open to anyone. If the site has already said that it is not, `why` stands. */
  private async sendWithout(why: Refusal): Promise<Refusal | undefined> {
    const refusal = this.challenges > 0 ? why : await this.regainPlace()
    if (refusal === undefined) this.dispatch(this.originRequest.headers)
    return refusal
  }

  /** Gives up the place at the host for a wait, since other tasks, and the negotiation itself, need it. */
  private stepAside(): boolean {
    this.placed = false
    this.place.leave()
    return !this.over
  }

  private async regainPlace(): Promise<Refusal | undefined> {
    const refusal = this.placed || this.over ? undefined : (this.place.hostState.refusal() ?? (await this.place.wait()))
    return this.over ? withdrawn() : refusal
  }

  /** What a site says to one contract is no news for the fleet, so it must not reach what paces or closes the host. */
  private hearRefusal(status: number, code: string, headers: HeaderList): Refusal {
    const reason = code.slice(0, 40)
    const detail = `${this.request.host.name} refused this under the task's contract: ${reason}.`
    if (status === 429 || status === 503) {
      return new Refusal('host_backoff', detail, {
        reason,
        retry_after_ms: retryAfterMs(headerIn(headers, 'retry-after'), Date.now()),
      })
    }
    if (status >= 500) return new Refusal('upstream_failed', detail)
    const refusal = new Refusal('host_refused', `${detail} Do not retry.`, { reason })
    if (code === 'revoked') this.contracts.holding(this.request).stop(refusal, REVOKED_MS)
    if (code === 'revoked' || code === 'expired') this.admission?.discard()
    return refusal
  }

  private run(step: Promise<Refusal | undefined>): void {
    step.then(
      (refusal) => refusal && this.refuse(refusal),
      (error: unknown) => this.refuse(refusalForFault(error, this.contracts.services.log)),
    )
  }

  private refuse(why: Refusal): void {
    const told = this.over
    this.abort()
    if (told) return
    this.exchange.keepToLeader()
    this.exchange.fail(why)
  }

  /** An agent that negotiates for itself is left to it. */
  private hasOwnToken(): boolean {
    const { headers } = this.request.cacheRequest
    return headers[TOKEN_HEADER] !== undefined || /^(bearer|dpop) +mgt_/i.test(String(headers.authorization))
  }
}

function covers({ terms }: Contract, { host, path, operation }: EgressRequest): boolean {
  const prefixes = terms.locations
    .filter((url) => url.startsWith(`${host.base}/`))
    .map((url) => prefixTest(url.slice(host.base.length)))
  return (
    terms.actions.includes(operation.class) &&
    path.interpretations.every((reading) => prefixes.some((test) => test(reading)))
  )
}

/** Whatever the site says, the reply stays out of the cache. Its `RateLimit` is of a budget that the agent does not know. */
function personal(headers: HeaderList): HeaderList {
  const kept = without(headers, (name) => name.startsWith('ratelimit'))
  if (!/(^|,)\s*private\s*(,|$)/i.test(headerIn(kept, 'cache-control') ?? '')) kept.push('cache-control', 'private')
  return kept
}
