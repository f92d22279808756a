import type { Caller } from '../../gate/authenticate.js'
import type { Outcome } from '../../gate/draw.js'
import type { PreparedRequest } from '../../gate/forwarder.js'
import type { ServicesWith } from '../../gate/open.js'
import type { Operation } from '../../grants/operation.js'
import { Refusal } from '../../grants/refusal.js'
import { readPath } from '../../grants/scope/path.js'
import { headerLines } from '../../http/headers.js'
import { clip } from '../../redaction/redactor.js'
import { type Destination, describe } from '../../relay/describe.js'
import type { ContractIssuer } from './admission/contracts.js'
import { AnonymousAccess, anonymousRuleFor, holdsContract } from './auth/anonymous.js'
import { identifyBearer, presentedToken } from './auth/authenticate.js'
import { identifyBot } from './auth/bot-auth.js'
import { isPreflight, preflightsOurHeaders } from './cors.js'
import type { PreparedSiteRequest, SiteRequest } from './modes/mode.js'
import { RefusalThrottle } from './refusal-throttle.js'
import { renderForSite } from './refusals.js'
import type { Site } from './site.js'

/** How much of a refused stranger's `User-Agent` the ledger keeps. It is a round guess. */
const MAX_USER_AGENT_LENGTH = 200

/**
 * Decides what becomes of a request at a site. An open route passes uncharged. Any other request goes through the gate,
 * under its own contract or an anonymous one, or gets a refusal that says how to get a contract.
 */
export class SiteHandler {
  private readonly anonymous: AnonymousAccess
  /** Contract holders have a throttle of their own, so that their refusals do not queue behind a flood of strangers. */
  private readonly throttles = { holders: new RefusalThrottle(), others: new RefusalThrottle() }
  /** The requests that are being forwarded without a draw. The gate does not wait for these at shutdown. */
  readonly unchargedInFlight = new Set<Promise<unknown>>()

  constructor(
    private readonly services: ServicesWith<'gate' | 'authenticator' | 'issuer' | 'refusals'>,
    private readonly contracts: ContractIssuer,
  ) {
    this.anonymous = new AnonymousAccess(services)
  }

  async handle(request: SiteRequest): Promise<void> {
    const { services, contracts } = this
    const { site, mode, downstream } = request
    const { req } = downstream
    const to = destinationOf(site, req.target)
    const operation = to instanceof Refusal ? to : await describe(downstream, to, site.classifier)
    if (operation instanceof Refusal) return this.recordAndRefuse(request, undefined, operation)

    if (isPreflight(req) && preflightsOurHeaders(req)) return mode.preflight(request)
    if (isOpen(site, operation)) return this.forwardUncharged(request)
    if (site.config.mode === 'observe') operation.observed = true

    const token = presentedToken(req.headers)
    const caller = await (token ? identifyBearer(services, site, req, token) : identifyBot(contracts, site, req))
    if (caller instanceof Refusal) return this.recordAndRefuse(request, operation, caller)
    if (caller === undefined) return this.handleAnonymous(request, operation)
    const result = await this.pass(request, caller, operation)
    if (result instanceof Refusal) await this.refuse(request, withoutRenewal(result, caller), caller)
  }

  private async handleAnonymous(request: SiteRequest, operation: Operation): Promise<void> {
    const { site, mode, downstream, client } = request
    // A browser takes a refused preflight for a broken site, whereas it can read the refusal of the request itself.
    const mustNotRefuse = isPreflight(downstream.req)
    const rule = anonymousRuleFor(site.anonymousRules, client.address, downstream.req, operation)
    if (rule === undefined) {
      if (mustNotRefuse) return operation.observed ? this.forwardUncharged(request) : mode.preflight(request)
      const detail = 'This site asks for a contract; `admission` says how to get one.'
      return this.recordAndRefuse(request, operation, new Refusal('no_grant', detail))
    }
    const caller = await this.anonymous.admit(site.name, rule, client.address)
    if (caller instanceof Refusal) return this.refuse(request, caller)
    const result = await this.pass(request, caller, operation)
    if (!(result instanceof Refusal)) return
    if (mustNotRefuse && !operation.observed) return mode.preflight(request)
    await this.refuse(request, this.anonymous.asRateLimit(caller, result), caller)
  }

  private pass(request: SiteRequest, caller: Caller, operation: Operation): Promise<Refusal | Outcome> {
    const { mode, downstream } = request
    return this.services.gate.pass(caller, operation, {
      cancellation: downstream.cancellation,
      readArgs: () => mode.readArgs(request),
      // A site's request waits for nothing, so it needs no precheck.
      prepare: async () => {
        const prepared = mode.prepare(request, caller)
        return operation.observed ? observeOnly(prepared) : prepared
      },
    })
  }

  private async forwardUncharged(request: SiteRequest, caller?: Caller): Promise<void> {
    const forwarding = request.mode.prepare(request, caller).forward(undefined)
    this.unchargedInFlight.add(forwarding)
    await forwarding.finally(() => this.unchargedInFlight.delete(forwarding))
  }

  /** Refuses a request that never reached the gate, which records its own refusals. */
  private async recordAndRefuse(request: SiteRequest, operation: Operation | undefined, why: Refusal): Promise<void> {
    const { site, downstream, client } = request
    const { method, target, headers } = downstream.req
    const observed = site.config.mode === 'observe' || undefined
    const attempted = operation ?? ({ door: 'site', method, target, host: site.host, observed } as const)
    const [userAgent] = headerLines(headers, 'user-agent')
    const user_agent = userAgent && clip(this.services.redactor.text(userAgent), MAX_USER_AGENT_LENGTH)
    await this.services.refusals.record(undefined, attempted, why, { address: client.text, user_agent })
    await this.refuse(request, why)
  }

  /** Sends a refusal. In `mode: observe` the request is forwarded instead, if it still can be. */
  private async refuse(request: SiteRequest, why: Refusal, caller?: Caller): Promise<void> {
    const { site, mode, downstream } = request
    if (downstream.gone) return
    const canForward = downstream.isBodyIntact && downstream.req.target.startsWith('/')
    if (site.config.mode === 'observe' && canForward) return this.forwardUncharged(request, caller)
    await this.throttles[holdsContract(caller) ? 'holders' : 'others'].apply()
    mode.refuse(request, renderForSite(request, why))
  }
}

function destinationOf({ host }: Site, target: string): Destination | Refusal {
  const path = readPath(target)
  return path instanceof Refusal ? path : { door: 'site', address: { kind: 'paths', path }, target, host }
}

/** A contract's holder has nowhere to ask for a renewal; only the site's operator can give one. */
function withoutRenewal(refusal: Refusal, { grant }: Caller): Refusal {
  if (refusal.next !== 'renew' || grant.site === undefined) return refusal
  const detail = refusal.detail.replace('Ask for a renewal, or stop.', 'Stop until the contract ends.')
  return refusal.with({ detail, details: { next: 'stop' } })
}

/** Whether an operation is on a route that needs no contract. */
export function isOpen({ open }: Site, operation: Operation): boolean {
  const isRead = operation.class === 'read'
  return open.some(({ scope, anyClass }) => (anyClass || isRead) && scope.covers(operation) === 'inside')
}

/** In `mode: observe` nothing is aborted. A draw that meters bytes would hold them back, so the relay gets none. */
function observeOnly(prepared: PreparedSiteRequest): PreparedRequest {
  return {
    forward: (draw) => prepared.forward(draw.entry.cost?.bytes === undefined ? draw : undefined),
    release: () => prepared.release(),
    abort: (): void => undefined,
  }
}
