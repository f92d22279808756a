import { LRUCache } from 'lru-cache'
import {
  type Admission,
  type Site as Admitting,
  discover,
  NegotiationError,
  Negotiator,
  type Send,
} from '../../../client/negotiate.js'
import { entryFor } from '../../../gate/callers.js'
import type { Core } from '../../../gate/core.js'
import { Refusal } from '../../../grants/refusal.js'
import type { Dialler } from '../../../http/dialler.js'
import type { Errand } from '../errand.js'
import type { Host } from '../hosts.js'
import { Place } from '../pace/place.js'
import type { Sites } from '../sites/sites.js'
import { fetchWhole } from '../whole.js'
import type { Credentials } from './credentials.js'
import { Holding } from './holding.js'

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
export class Contracts {
  /** By origin: `false` for a site that asks for a contract and has no offer for us. */
  readonly #offering = new LRUCache<string, Admitting | false, Errand>({
    max: MAX_SITES,
    ttl: OFFERS_MS,
    ignoreFetchAbort: true,
    fetchMethod: async (origin, _stale, { context, options }) => {
      const site = await discover(origin, { send: this.#sender(context) }).catch((err) => {
        this.core.log.warn({ err, origin }, "a site's offers could not be read")
        return undefined
      })
      const ours = site?.offers.find(({ issuer, identity }) => issuer === this.credentials.issuer && identity === 'jwt')
      if (ours === undefined) options.ttl = site === undefined ? UNREADABLE_MS : DECLINED_MS
      return ours !== undefined && (site ?? false)
    },
  })
  readonly #holdings = new LRUCache<string, Holding>({ max: MAX_HOLDINGS })

  constructor(
    readonly core: Core,
    readonly dialler: Dialler,
    private readonly sites: Sites,
    readonly credentials: Credentials,
  ) {}

  /** The site's offers, if it is known to have one for us. */
  known({ base }: Host): Admitting | undefined {
    return this.#offering.size === 0 ? undefined : this.#offering.get(base) || undefined
  }

  /** For a site that has just asked for a contract. No token is made for one that does not name us as an issuer. */
  async meet(errand: Errand): Promise<Admitting | undefined> {
    return (await this.#offering.fetch(errand.host.base, { context: errand })) || undefined
  }

  /** Why this task sends nothing to this site for now, if so. */
  refusal(errand: Errand): Refusal | undefined {
    const stopped = this.#holdings.size === 0 ? undefined : this.#holdings.get(keyOf(errand))?.stopped
    return stopped === undefined || isDeclined(stopped) ? undefined : stopped
  }

  holding(errand: Errand): Holding {
    const holding = this.#holdings.get(keyOf(errand)) ?? new Holding()
    this.#holdings.set(keyOf(errand), holding)
    return holding
  }

  /** Each class has its own token, so that reading never waits for the approval of a write. */
  negotiator(errand: Errand, site: Admitting): Negotiator {
    const { grant, operation } = errand
    const { negotiators } = this.holding(errand)
    const negotiator =
      negotiators[operation.class] ??
      new Negotiator(site, {
        identity: (audience) => this.credentials.identity(grant, audience),
        ask: {
          actions: [operation.class],
          purpose: grant.purpose && this.core.redactor.text(grant.purpose).slice(0, 1000),
        },
        send: this.#sender(errand),
        onPending: ({ userCode }) => {
          throw new NegotiationError('authorization_pending', `its operator has yet to approve ${userCode}`)
        },
      })
    negotiators[operation.class] = negotiator
    return negotiator
  }

  async admit(errand: Errand, site: Admitting): Promise<Admission | Refusal> {
    const { host, method, path } = errand
    const holding = this.holding(errand)
    try {
      const admission = holding.stopped ?? (await this.negotiator(errand, site).admit(method, host.base + path.raw))
      if (!(admission instanceof Refusal)) await this.#note(errand, holding, admission)
      return admission
    } catch (error) {
      const refusal = refusalFor(error, host)
      if (refusal.particulars.reason === 'revoked') holding.stop(refusal, REVOKED_MS)
      else if (isDeclined(refusal) && errand.isRead) holding.stop(refusal, DECLINED_MS)
      if (refusal.code === 'upstream_failed') {
        // What we knew of the site may no longer be true, so the next request starts from nothing.
        this.#offering.delete(host.base)
        delete holding.negotiators[errand.operation.class]
      }
      return refusal
    }
  }

  /** So that both sides' ledgers can be joined by the contract's id. */
  async #note({ grant, host, operation }: Errand, { noted }: Holding, { contract }: Admission): Promise<void> {
    if (noted[operation.class] === contract.id) return
    noted[operation.class] = contract.id
    const { actions, limits } = contract.terms
    const data = { contract: contract.id.slice(0, 100), terms: JSON.stringify({ actions, limits }).slice(0, 500) }
    const entry = { ...entryFor('note', grant, grant.root), action: 'contract', host: host.name, data }
    await this.core.store.transact([], (tx) => tx.record({ ...entry, door: 'egress' }))
  }

  /** Negotiation goes through the address guard and takes its turn at the host, like any other request. */
  #sender({ host, owner, userAgent }: Errand): Send {
    return (url, { method = 'GET', headers, body }) =>
      this.sites.with(host.site, async (site) => {
        const want = {
          owner: [owner[0], 'contract'] as const,
          mayBurst: true,
          pace: host.pace,
          maxWaitMs: host.maxWaitMs,
        }
        const place = new Place(site, want)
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
          repeatable: true,
        }
        const { result } = await fetchWhole(this.dialler, request, place, MAX_DOCUMENT_BYTES, TIMEOUT_MS)
        if (result === undefined || result instanceof Refusal) throw new Error(result?.detail ?? 'no answer in time')
        return new Response(result.body.toString(), { status: result.status })
      })
  }
}

/** The site has nothing for this task, which is not the same as having told it to stop. */
export function isDeclined({ code, particulars }: Refusal): boolean {
  return code === 'host_refused' && particulars.reason !== 'revoked'
}

/** A profile is the subject of its tokens, and a root grant's task is the workload. */
function keyOf({ host, grant }: Errand): string {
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
