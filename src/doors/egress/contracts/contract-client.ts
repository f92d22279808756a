import { LRUCache } from 'lru-cache'
import {
  type Admission,
  type SiteMetadata as Admitting,
  discover,
  NegotiationError,
  Negotiator,
  type Send,
} from '../../../admission/negotiate.js'
import { entryFor } from '../../../gate/lineage.js'
import type { Services } from '../../../gate/services.js'
import { Refusal } from '../../../grants/refusal.js'
import type { Host } from '../../../hosts/host-config.js'
import { PaceReservation } from '../../../hosts/pace/reservation.js'
import type { HostStates } from '../../../hosts/states.js'
import type { EgressRequest } from '../request.js'
import { fetchBuffered } from '../upstream/fetch-buffered.js'
import { ContractState } from './contract-state.js'
import type { FleetIdentity } from './fleet-identity.js'

const MAX_SITES = 1000
const MAX_HOLDINGS = 20_000
const MAX_DOCUMENT_BYTES = 256 * 1024
/** How long a site's offers are believed, and how long its no stands before it is asked again. */
const OFFERS_MS = 60 * 60_000
const DECLINED_MS = 60_000
const UNREADABLE_MS = 2000
export const REVOKED_MS = 10 * 60_000
const PENDING_RETRY_MS = 30_000
const TIMEOUT_MS = 10_000

/** The contracts that this node holds with sites, for its tasks. */
export class ContractClient {
  /** By origin: `false` for a site that asks for a contract and has no offer for us. */
  private readonly offering = new LRUCache<string, Admitting | false, EgressRequest>({
    max: MAX_SITES,
    ttl: OFFERS_MS,
    ignoreFetchAbort: true,
    fetchMethod: async (origin, _stale, { context, options }) => {
      const site = await discover(origin, { send: this.sender(context) }).catch((err) => {
        this.services.log.warn({ err, origin }, "a site's offers could not be read")
        return undefined
      })
      const ours = site?.offers.find(({ issuer, identity }) => issuer === this.credentials.issuer && identity === 'jwt')
      if (ours === undefined) options.ttl = site === undefined ? UNREADABLE_MS : DECLINED_MS
      return ours !== undefined && (site ?? false)
    },
  })
  private readonly tiers = new LRUCache<string, ContractState>({ max: MAX_HOLDINGS })

  constructor(
    readonly services: Services,
    private readonly sites: HostStates,
    readonly credentials: FleetIdentity,
  ) {}

  /** The site's offers, if it is known to have one for us. */
  known({ base }: Host): Admitting | undefined {
    return this.offering.size === 0 ? undefined : this.offering.get(base) || undefined
  }

  /** For a site that has just asked for a contract. No token is made for one that does not name us as an issuer. */
  async discover(request: EgressRequest): Promise<Admitting | undefined> {
    return (await this.offering.fetch(request.host.base, { context: request })) || undefined
  }

  /** Why this task sends nothing to this site for now, if so. */
  refusal(request: EgressRequest): Refusal | undefined {
    const stopped = this.tiers.size === 0 ? undefined : this.tiers.get(keyOf(request))?.stopped
    return stopped === undefined || isDeclined(stopped) ? undefined : stopped
  }

  holding(request: EgressRequest): ContractState {
    const holding = this.tiers.get(keyOf(request)) ?? new ContractState()
    this.tiers.set(keyOf(request), holding)
    return holding
  }

  /** Each class has its own token, so that reading never waits for the approval of a write. */
  negotiator(request: EgressRequest, site: Admitting): Negotiator {
    const { grant, operation } = request
    const { negotiators } = this.holding(request)
    const negotiator =
      negotiators[operation.class] ??
      new Negotiator(site, {
        identity: (audience) => this.credentials.identity(grant, audience),
        ask: {
          actions: [operation.class],
          purpose: grant.purpose && this.services.redactor.text(grant.purpose).slice(0, 1000),
        },
        send: this.sender(request),
        onPending: ({ userCode }) => {
          throw new NegotiationError('authorization_pending', `its operator has yet to approve ${userCode}`)
        },
      })
    negotiators[operation.class] = negotiator
    return negotiator
  }

  async admit(request: EgressRequest, site: Admitting): Promise<Admission | Refusal> {
    const { host, method, path } = request
    const holding = this.holding(request)
    try {
      const admission = holding.stopped ?? (await this.negotiator(request, site).admit(method, host.base + path.raw))
      if (!(admission instanceof Refusal)) await this.note(request, holding, admission)
      return admission
    } catch (error) {
      const refusal = refusalFor(error, host)
      if (refusal.details.reason === 'revoked') holding.stop(refusal, REVOKED_MS)
      else if (isDeclined(refusal) && request.isRead) holding.stop(refusal, DECLINED_MS)
      if (refusal.code === 'upstream_failed') {
        // What we knew of the site may no longer be true, so the next request starts from nothing.
        this.offering.delete(host.base)
        delete holding.negotiators[request.operation.class]
      }
      return refusal
    }
  }

  /** So that both sides' ledgers can be joined by the contract's id. */
  private async note(
    { grant, host, operation }: EgressRequest,
    { noted }: ContractState,
    { contract }: Admission,
  ): Promise<void> {
    if (noted[operation.class] === contract.id) return
    noted[operation.class] = contract.id
    const { actions, limits } = contract.terms
    const data = { contract: contract.id.slice(0, 100), terms: JSON.stringify({ actions, limits }).slice(0, 500) }
    const entry = { ...entryFor('note', grant), action: 'contract', host: host.name, data }
    await this.services.store.transact([], (tx) => tx.record({ ...entry, door: 'egress' }))
  }

  /** Negotiation goes through the address guard and takes its turn at the host, like any other request. */
  private sender({ host, owner, userAgent }: EgressRequest): Send {
    return (url, { method = 'GET', headers, body }) =>
      this.sites.with(host.stateName, async (site) => {
        const want = {
          owner: [owner[0], 'contract'] as const,
          mayBurst: true,
          pace: host.pace,
          maxWaitMs: host.maxWaitMs,
        }
        const place = new PaceReservation(site, want)
        const refusal = site.refusal() ?? (await place.wait())
        if (refusal !== undefined) throw new Error(refusal.detail)
        const { pathname, search } = new URL(url)
        const sent = [...new Headers(headers), ['user-agent', userAgent]].flat()
        const request = {
          host,
          method,
          path: pathname + search,
          headers: sent,
          body: body ? Buffer.from(String(body)) : null,
          idempotent: true,
        }
        const { result } = await fetchBuffered(this.services.httpClient, request, place, MAX_DOCUMENT_BYTES, TIMEOUT_MS)
        if (result === undefined || result instanceof Refusal) throw new Error(result?.detail ?? 'no answer in time')
        return new Response(result.body.toString(), { status: result.status })
      })
  }
}

/** The site has nothing for this task, which is not the same as having told it to stop. */
export function isDeclined({ code, details }: Refusal): boolean {
  return code === 'host_refused' && details.reason !== 'revoked'
}

/** A profile is the subject of its tokens, and a root grant's task is the workload. */
function keyOf({ host, grant }: EgressRequest): string {
  return `${host.base} ${grant.profile} ${grant.rootTask}`
}

function refusalFor(error: unknown, host: Host): Refusal {
  const cause = (error instanceof Error ? error.message : String(error)).slice(0, 300)
  const detail = `${host.name} asks for a contract, and gave this task none: ${cause}`
  if (!(error instanceof NegotiationError) || ['invalid_response', 'invalid_dpop_proof'].includes(error.error))
    return new Refusal('upstream_failed', detail)
  if (error.error === 'temporarily_unavailable') return new Refusal('host_backoff', detail)
  if (error.error === 'authorization_pending')
    return new Refusal('host_backoff', detail, { retry_after_ms: PENDING_RETRY_MS })
  return new Refusal('host_refused', detail, { reason: (error.code ?? error.error).slice(0, 40) })
}
