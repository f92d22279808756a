// The life of a request at a site: open route, contract, implicit contract, or a refusal that says how to get one.

import type { Caller } from '../../gate/authenticate.js'
import type { Outcome } from '../../gate/draw.js'
import type { PreparedRequest } from '../../gate/forwarder.js'
import type { ServicesWith } from '../../gate/open.js'
import type { RefusedRequest } from '../../gate/recording.js'
import type { Operation } from '../../grants/operation.js'
import { Refusal } from '../../grants/refusal.js'
import { readPath } from '../../grants/scope/path.js'
import { headerLines } from '../../http/headers.js'
import { clip } from '../../redaction/redactor.js'
import { describe } from '../../relay/describe.js'
import type { ContractIssuer } from './admission/contracts.js'
import { AnonymousAccess, anonymousRuleFor } from './auth/anonymous.js'
import { identifyBearer, presentedToken } from './auth/authenticate.js'
import { identifyBot } from './auth/bot-auth.js'
import { isPreflight, preflightsOurHeaders } from './cors.js'
import type { PreparedSiteRequest, SiteCaller, SiteMode, SiteRequest } from './modes/mode.js'
import { RefusalThrottle } from './refusal-throttle.js'
import { renderForSite } from './refusals.js'
import type { Site } from './site.js'

/** Of a stranger's `User-Agent`, in the ledger. */
const MAX_USER_AGENT = 200

export class SiteHandler {
  private readonly visitors: AnonymousAccess
  /** Two, so that a holder's own refusal does not queue behind a flood of strangers. */
  private readonly brakes = { holders: new RefusalThrottle(), others: new RefusalThrottle() }
  /** What is being forwarded past the gate, which therefore does not wait for it at shutdown. */
  readonly passing = new Set<Promise<unknown>>()

  constructor(
    private readonly services: ServicesWith<'gate' | 'authenticator' | 'issuer' | 'refusals'>,
    private readonly contracts: ContractIssuer,
  ) {
    this.visitors = new AnonymousAccess(services)
  }

  async handle(request: SiteRequest, mode: SiteMode): Promise<void> {
    const { site, downstream } = request
    const { req } = downstream
    const operation = await operationOf(request)
    if (operation instanceof Refusal) return this.refuse(request, mode, undefined, operation)

    const preflight = isPreflight(req)
    if (preflight && preflightsOurHeaders(req)) return mode.preflight(request)
    if (isOpen(site, operation)) return this.uncharged(request, mode)
    if (site.config.mode === 'observe') operation.observed = true

    const token = presentedToken(req.headers)
    const caller = await (token
      ? identifyBearer(this.services, site, req, token)
      : identifyBot(this.contracts, site, req))
    if (caller instanceof Refusal) return this.refuse(request, mode, operation, caller)
    if (caller === undefined) return this.withoutContract(request, mode, operation, preflight)
    const party = { caller, contracted: true }
    const result = await this.pass(request, mode, party, operation)
    if (result instanceof Refusal) await this.answer(request, mode, withoutRenewal(result, caller), party)
  }

  private async withoutContract(
    request: SiteRequest,
    mode: SiteMode,
    operation: Operation,
    preflight: boolean,
  ): Promise<void> {
    const { site, downstream, client } = request
    const rule = anonymousRuleFor(site.anonymousRules, client.address, downstream.req, operation)
    if (rule === undefined) {
      if (preflight) return operation.observed ? this.uncharged(request, mode) : mode.preflight(request)
      const detail = 'This site asks for a contract; `admission` says how to get one.'
      return this.refuse(request, mode, operation, new Refusal('no_grant', detail))
    }
    const visitor = await this.visitors.admit(site.name, rule, client.address)
    if (visitor instanceof Refusal) return this.answer(request, mode, visitor)
    const party = { caller: visitor, contracted: false }
    const result = await this.pass(request, mode, party, operation)
    if (!(result instanceof Refusal)) return
    // A browser takes a refused preflight for a broken site, whereas it can read the refusal of the request itself.
    if (preflight && !operation.observed) return mode.preflight(request)
    await this.answer(request, mode, this.visitors.asRateLimit(visitor, result), party)
  }

  private pass(
    request: SiteRequest,
    mode: SiteMode,
    party: SiteCaller,
    operation: Operation,
  ): Promise<Refusal | Outcome> {
    return this.services.gate.pass(party.caller, operation, {
      cancellation: request.downstream.cancellation,
      readArgs: () => mode.readArgs(request),
      // A site's request waits for nothing, so it needs no precheck.
      prepare: async () => {
        const prepared = mode.prepare(request, party)
        return operation.observed ? observeOnly(prepared) : prepared
      },
    })
  }

  private async uncharged(request: SiteRequest, mode: SiteMode, party?: SiteCaller): Promise<void> {
    const passing = mode.prepare(request, party).forward(undefined)
    this.passing.add(passing)
    await passing.finally(() => this.passing.delete(passing))
  }

  /** For what is refused before it reaches the gate. */
  private async refuse(
    request: SiteRequest,
    mode: SiteMode,
    operation: Operation | undefined,
    refusal: Refusal,
  ): Promise<void> {
    const { site, downstream, client } = request
    const { method, target, headers } = downstream.req
    const observed = site.config.mode === 'observe' || undefined
    const attempted: RefusedRequest = operation ?? { door: 'site', method, target, host: site.host, observed }
    const [userAgent] = headerLines(headers, 'user-agent')
    const user_agent = userAgent && clip(this.services.redactor.text(userAgent), MAX_USER_AGENT)
    await this.services.refusals.record(undefined, attempted, refusal, { address: client.text, user_agent })
    await this.answer(request, mode, refusal)
  }

  private async answer(request: SiteRequest, mode: SiteMode, refusal: Refusal, party?: SiteCaller): Promise<void> {
    const { site, downstream } = request
    const passable = downstream.intact && downstream.req.target.startsWith('/')
    if (downstream.gone) return
    if (site.config.mode === 'observe' && passable) return this.uncharged(request, mode, party)
    await this.brakes[party?.contracted ? 'holders' : 'others'].apply()
    mode.refuse(request, renderForSite(request, refusal))
  }
}

function operationOf({ site, downstream }: SiteRequest): Promise<Operation | Refusal> {
  const { target } = downstream.req
  const path = readPath(target)
  if (path instanceof Refusal) return Promise.resolve(path)
  return describe(
    downstream,
    { door: 'site', address: { kind: 'paths', path }, target, host: site.host },
    site.classifier,
  )
}

/** A contract's holder has nowhere to ask for a renewal; only the site's operator can give one. */
function withoutRenewal(refusal: Refusal, { grant }: Caller): Refusal {
  if (refusal.next !== 'renew' || grant.site === undefined) return refusal
  const detail = refusal.detail.replace('Ask for a renewal, or stop.', 'Stop until the contract ends.')
  return refusal.with({ detail, details: { next: 'stop' } })
}

export function isOpen({ open }: Site, operation: Operation): boolean {
  return open.some(
    ({ scope, anyClass }) => (anyClass || operation.class === 'read') && scope.covers(operation) === 'inside',
  )
}

/** In `mode: observe` nothing is cut. So a draw that meters bytes, and would hold them back, is kept from the relay. */
function observeOnly(prepared: PreparedSiteRequest): PreparedRequest {
  return {
    forward: (draw) => prepared.forward(draw.entry.cost?.bytes === undefined ? draw : undefined),
    release: () => prepared.release(),
    abort: (): void => undefined,
  }
}
