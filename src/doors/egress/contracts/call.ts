import type { Duplex } from 'node:stream'
import {
  type Admission,
  type Site as Admitting,
  asksForContract,
  type Contract,
  TOKEN_HEADER,
} from '../../../client/negotiate.js'
import { refusalForFault } from '../../../gate/callers.js'
import type { Outcome } from '../../../gate/passage.js'
import { prefixTest } from '../../../grants/pattern.js'
import { Refusal } from '../../../grants/refusal.js'
import { type HeaderList, headerIn, without } from '../../../http/headers.js'
import { REFUSAL_HEADER } from '../../../http/problem.js'
import { retryAfterMs } from '../../../http/retry-after.js'
import type { Sink } from '../../../http/transfer.js'
import { withdrawn } from '../client.js'
import type { Errand } from '../errand.js'
import type { Exchange } from '../exchange.js'
import { OriginCall, type OriginRequest } from '../origin.js'
import type { Place } from '../pace/place.js'
import { type Contracts, isDeclined, REVOKED_MS } from './contracts.js'
import type { Turn } from './holding.js'

const MAX_CHALLENGE_BYTES = 64 * 1024

/**
 * An agent's request to an origin. If the site asks for a contract it gets one, waits until the terms allow the
 * request, and sends it again; the agent sees only the outcome.
 */
export class ContractCall implements Sink {
  #call: OriginCall | undefined
  #earlier: Outcome['sent'] = 'no'
  #admission: Admission | undefined
  #turn: Turn | undefined
  /** A 401 that asks for a contract, kept back in case we cannot get one. */
  #challenge: { headers: HeaderList; chunks: Buffer[]; bytes: number } | undefined
  #challenges = 0
  #placed = true
  #over = false

  constructor(
    private readonly contracts: Contracts,
    private readonly errand: Errand,
    private readonly request: OriginRequest,
    private readonly place: Place,
    private readonly exchange: Exchange,
  ) {}

  get sent(): Outcome['sent'] {
    return this.#earlier === 'yes' ? 'yes' : (this.#call?.sent ?? 'no')
  }

  send(): void {
    const site = this.contracts.known(this.errand.host)
    if (site === undefined || this.#hasOwnToken()) this.#dispatch(this.request.headers)
    else this.#run(this.#sendUnderContract(site))
  }

  /** The sink hears no more. */
  abort(): void {
    this.#over = true
    this.#call?.abort()
    this.#turn?.end()
    this.place.leave()
  }

  head(status: number, headers: HeaderList): void {
    this.#turn?.answered()
    const challenged = status === 401 && asksForContract(status, headerIn(headers, 'www-authenticate'))
    const code = this.#admission && status >= 400 ? headerIn(headers, REFUSAL_HEADER) : undefined
    if (challenged && !this.#hasOwnToken()) this.#challenge = { headers, chunks: [], bytes: 0 }
    else if (code !== undefined) this.#refuse(this.#hearRefusal(status, code, headers))
    else this.exchange.head(status, this.#admission ? personal(headers) : headers)
  }

  data(chunk: Buffer, resume: () => void): boolean {
    const challenge = this.#challenge
    if (challenge === undefined) return this.exchange.data(chunk, resume)
    challenge.chunks.push(chunk)
    challenge.bytes += chunk.length
    if (challenge.bytes > MAX_CHALLENGE_BYTES)
      this.#refuse(new Refusal('upstream_failed', 'The site sent a 401 of over 64 KiB.'))
    return true
  }

  end(): void {
    this.#turn?.end()
    if (this.#challenge === undefined) this.exchange.end()
    else this.#run(this.#answerChallenge(this.#challenge))
  }

  fail(why: Refusal): void {
    this.#turn?.end()
    this.exchange.fail(why)
  }

  upgrade(headers: HeaderList, socket: Duplex): void {
    this.#turn?.answered()
    socket.once('close', () => this.#turn?.end())
    this.exchange.upgrade(headers, socket)
  }

  #dispatch(headers: HeaderList): void {
    const { dialler, credentials } = this.contracts
    const { request } = this
    const { host, method, path } = request
    const sent = host.isSite ? credentials.signed(headers, method, host.base + path) : headers
    this.#call = new OriginCall(
      dialler,
      sent === request.headers ? request : { ...request, headers: sent },
      this.place,
      this,
    )
    this.#call.send()
  }

  async #answerChallenge({ headers, chunks }: { headers: HeaderList; chunks: Buffer[] }): Promise<Refusal | undefined> {
    this.#earlier = 'yes'
    this.#placed = false
    this.#challenge = undefined
    this.#admission?.discard()
    this.#admission = undefined
    const site = await this.contracts.meet(this.errand)
    if (this.#over) return undefined
    if (site === undefined) {
      this.exchange.head(401, headers)
      for (const chunk of chunks) this.exchange.data(chunk, () => undefined)
      this.exchange.end()
      return undefined
    }
    const { body, host } = this.request
    if (++this.#challenges > 1) {
      return new Refusal('host_refused', `${host.name} does not accept its own contract here. Do not retry.`)
    }
    if (body === null || Buffer.isBuffer(body)) return this.#sendUnderContract(site)
    return new Refusal('host_backoff', `${host.name} asked for a contract and did not take this. Send it again.`)
  }

  async #sendUnderContract(site: Admitting): Promise<Refusal | undefined> {
    const { contracts, errand, request } = this
    // A contract is one task's, and so is what it fetches.
    this.exchange.keepToLeader()
    if (!contracts.negotiator(errand, site).ready) this.#stepAside()
    const first = await contracts.admit(errand, site)
    if (first instanceof Refusal) return isDeclined(first) ? this.#sendWithout(first) : first
    if (!covers(first.contract, errand)) {
      const detail = "The site's contract for this task does not cover this. Do not retry it."
      return this.#sendWithout(new Refusal('host_refused', detail, { reason: 'out_of_scope' }))
    }

    const turn = await contracts.holding(errand).turn(first.contract, errand.host.maxWaitMs, () => this.#stepAside())
    if (turn instanceof Refusal) return turn
    this.#turn = turn
    // Asked for again after the waits, since a proof is good only for a moment.
    const admission = (await this.#regainPlace()) ?? (await contracts.admit(errand, site))
    if (admission instanceof Refusal) return admission
    if (this.#over) return withdrawn()
    this.#admission = admission
    const own = without(request.headers, (name) => Object.hasOwn(admission.headers, name))
    this.#dispatch([...own, ...Object.entries(admission.headers).flat()])
    return undefined
  }

  /** What no contract covers may be open to anyone. If the site has already said that it is not, `why` stands. */
  async #sendWithout(why: Refusal): Promise<Refusal | undefined> {
    const refusal = this.#challenges > 0 ? why : await this.#regainPlace()
    if (refusal === undefined) this.#dispatch(this.request.headers)
    return refusal
  }

  /** Gives up the place at the host for a wait, since other tasks, and the negotiation itself, need it. */
  #stepAside(): boolean {
    this.#placed = false
    this.place.leave()
    return !this.#over
  }

  async #regainPlace(): Promise<Refusal | undefined> {
    const refusal = this.#placed || this.#over ? undefined : (this.place.site.refusal() ?? (await this.place.wait()))
    return this.#over ? withdrawn() : refusal
  }

  /** What a site says to one contract is no news for the fleet, so it must not reach what paces or closes the host. */
  #hearRefusal(status: number, code: string, headers: HeaderList): Refusal {
    const reason = code.slice(0, 40)
    const detail = `${this.errand.host.name} refused this under the task's contract: ${reason}.`
    if (status === 429 || status === 503) {
      return new Refusal('host_backoff', detail, {
        reason,
        retry_after_ms: retryAfterMs(headerIn(headers, 'retry-after'), Date.now()),
      })
    }
    if (status >= 500) return new Refusal('upstream_failed', detail)
    const refusal = new Refusal('host_refused', `${detail} Do not retry.`, { reason })
    if (code === 'revoked') this.contracts.holding(this.errand).stop(refusal, REVOKED_MS)
    if (code === 'revoked' || code === 'expired') this.#admission?.discard()
    return refusal
  }

  #run(step: Promise<Refusal | undefined>): void {
    step.then(
      (refusal) => refusal && this.#refuse(refusal),
      (error: unknown) => this.#refuse(refusalForFault(error, this.contracts.core.log)),
    )
  }

  #refuse(why: Refusal): void {
    const told = this.#over
    this.abort()
    if (told) return
    this.exchange.keepToLeader()
    this.exchange.fail(why)
  }

  /** An agent that negotiates for itself is left to it. */
  #hasOwnToken(): boolean {
    const { headers } = this.errand.request
    return headers[TOKEN_HEADER] !== undefined || /^(bearer|dpop) +mgt_/i.test(String(headers.authorization))
  }
}

function covers({ terms }: Contract, { host, path, operation }: Errand): boolean {
  const prefixes = terms.locations
    .filter((url) => url.startsWith(`${host.base}/`))
    .map((url) => prefixTest(url.slice(host.base.length)))
  return (
    terms.actions.includes(operation.class) && path.readings.every((reading) => prefixes.some((test) => test(reading)))
  )
}

/** Whatever the site says, the reply stays out of the cache. Its `RateLimit` is of a budget that the agent does not know. */
function personal(headers: HeaderList): HeaderList {
  const kept = without(headers, (name) => name.startsWith('ratelimit'))
  if (!/(^|,)\s*private\s*(,|$)/i.test(headerIn(kept, 'cache-control') ?? '')) kept.push('cache-control', 'private')
  return kept
}
