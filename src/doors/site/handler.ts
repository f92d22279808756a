import type { Caller } from '../../gate/authenticate.js'
import type { Outcome } from '../../gate/draw.js'
import type { ServicesWith } from '../../gate/open.js'
import type { Holder } from '../../grants/identity.js'
import type { Operation } from '../../grants/operation.js'
import { Refusal } from '../../grants/refusal.js'
import { readPath } from '../../grants/scope/path.js'
import { type Destination, describe } from '../../relay/describe.js'
import type { ContractIssuer } from './admission/contracts.js'
import { AnonymousAccess, anonymousRuleFor, holdsContract } from './auth/anonymous.js'
import { identifyBearer, presentedToken } from './auth/authenticate.js'
import { identifyBot } from './auth/bot-auth.js'
import { isPreflight, preflightsOurHeaders } from './cors.js'
import { SiteForwarder } from './forwarder.js'
import { LimitQueues } from './limit-queues.js'
import type { SiteRequest } from './modes/mode.js'
import { RefusalThrottle } from './refusal-throttle.js'
import { renderForSite } from './refusals.js'
import type { Site } from './site.js'
import { Visitors } from './visitors.js'

/**
 * Decides what becomes of a request at a site. An open route passes uncharged. Any other request goes through the gate,
 * under its own contract or an anonymous one, or gets a refusal that says how to get a contract.
 */
export class SiteHandler {
  private readonly anonymous: AnonymousAccess
  private readonly visitors: Visitors
  /** Contract holders have a throttle and queues of their own, so that they do not wait behind a flood of strangers. */
  private readonly throttles = { holders: new RefusalThrottle(), others: new RefusalThrottle() }
  private readonly queues = { holders: new LimitQueues(), others: new LimitQueues() }
  /** The requests that are being forwarded without a draw. The gate does not wait for these at shutdown. */
  readonly unchargedInFlight = new Set<Promise<unknown>>()

  constructor(
    private readonly services: ServicesWith<'gate' | 'authenticator' | 'issuer' | 'refusals'>,
    private readonly contracts: ContractIssuer,
  ) {
    this.anonymous = new AnonymousAccess(services)
    this.visitors = new Visitors(services)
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
    if ('refusal' in caller) return this.recordAndRefuse(request, operation, caller.refusal, caller.holder)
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
    operation.ledgerData = this.visitors.dataOf(downstream.req.headers)
    const result = await this.pass(request, caller, operation)
    if (!(result instanceof Refusal)) return
    if (mustNotRefuse && !operation.observed) return mode.preflight(request)
    await this.refuse(request, this.anonymous.asRateLimit(caller, result, site.offers.length > 0), caller)
  }

  private async pass(request: SiteRequest, caller: Caller, operation: Operation): Promise<Refusal | Outcome> {
    const forwarder = new SiteForwarder(
      request,
      caller,
      holdsContract(caller) ? this.queues.holders : this.queues.others,
    )
    let result: Refusal | Outcome | undefined
    try {
      result = await this.services.gate.pass(caller, operation, forwarder)
      return result
    } finally {
      forwarder.close(!(result instanceof Refusal) && result?.sent !== 'no')
    }
  }

  private async forwardUncharged(request: SiteRequest, caller?: Caller): Promise<void> {
    const forwarding = request.mode.prepare(request, caller).forward(undefined)
    this.unchargedInFlight.add(forwarding)
    await forwarding.finally(() => this.unchargedInFlight.delete(forwarding))
  }

  /** Refuses a request that never reached the gate, which records its own refusals. */
  private async recordAndRefuse(
    request: SiteRequest,
    operation: Operation | undefined,
    why: Refusal,
    holder?: Holder,
  ): Promise<void> {
    const { site, downstream, client } = request
    const { method, target, headers } = downstream.req
    const observed = site.config.mode === 'observe' || undefined
    const attempted = operation ?? ({ door: 'site', method, target, host: site.host, observed } as const)
    const ledgerData = { address: client.text, ...this.visitors.dataOf(headers) }
    await this.services.refusals.record(undefined, { ...attempted, holder, ledgerData }, why)
    await this.refuse(request, why)
  }

  /** Sends a refusal. In `mode: observe` the request is forwarded instead, if it still can be. */
  private async refuse(request: SiteRequest, why: Refusal, caller?: Caller): Promise<void> {
    const { site, mode, downstream } = request
    if (downstream.gone) return
    const canForward = downstream.isBodyIntact && downstream.req.target.startsWith('/')
    if (site.config.mode === 'observe' && canForward) return this.forwardUncharged(request, caller)
    await this.throttles[holdsContract(caller) ? 'holders' : 'others'].apply()
    const wouldContractHelp = caller !== undefined && !holdsContract(caller) && site.offers.length > 0
    mode.refuse(request, renderForSite(request, why, wouldContractHelp))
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
