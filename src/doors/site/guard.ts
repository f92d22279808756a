// The life of a request at a site: open route, contract, implicit contract, or a refusal that says how to get one.
import type { Caller } from '../../gate/callers.js'
import type { Gate } from '../../gate/gate.js'
import type { Attempted } from '../../gate/recording.js'
import type { Operation } from '../../grants/operation.js'
import { readPath } from '../../grants/path.js'
import { Refusal } from '../../grants/refusal.js'
import { describe } from '../../http/describe.js'
import { clip } from '../../ledger/redactor.js'
import { Brake } from './brake.js'
import { isPreflight, preflightsOurHeaders } from './cors.js'
import { type Credentials, presentedToken } from './credentials.js'
import { uncut } from './observing.js'
import { renderForSite } from './refusing.js'
import type { Site } from './site.js'
import type { Party, Visit, Way } from './visit.js'
import { laneFor, Visitors } from './visitors.js'

/** Of a stranger's `User-Agent`, in the ledger. */
const MAX_USER_AGENT = 200

export class Guard {
  private readonly visitors: Visitors
  /** Two, so that a holder's own refusal does not queue behind a flood of strangers. */
  private readonly brakes = { holders: new Brake(), others: new Brake() }
  /** What is being forwarded past the gate, which therefore does not wait for it at shutdown. */
  readonly passing = new Set<Promise<unknown>>()

  constructor(
    private readonly gate: Gate,
    private readonly credentials: Credentials,
  ) {
    this.visitors = new Visitors(gate)
  }

  /** What is known at once is not awaited: on a contract holder's GET, the draw is the only wait. */
  async handle(visit: Visit, way: Way): Promise<void> {
    const { site, inbound } = visit
    const { req } = inbound
    const described = operationOf(visit)
    const operation = described instanceof Promise ? await described : described
    if (operation instanceof Refusal) return this.refuse(visit, way, undefined, operation)

    const preflight = isPreflight(req)
    if (preflight && preflightsOurHeaders(req)) return way.preflight(visit)
    if (isOpen(site, operation)) return this.uncharged(visit, way)
    if (site.config.mode === 'observe') operation.observed = true

    const identified = this.credentials.identify(site, req, presentedToken(req.headers))
    const caller = identified instanceof Promise ? await identified : identified
    if (caller instanceof Refusal) return this.refuse(visit, way, operation, caller)
    if (caller === undefined) return this.withoutContract(visit, way, operation, preflight)
    const party = { caller, contracted: true }
    const result = await this.pass(visit, way, party, operation)
    if (result instanceof Refusal) await this.answer(visit, way, withoutRenewal(result, caller), party)
  }

  private async withoutContract(visit: Visit, way: Way, operation: Operation, preflight: boolean): Promise<void> {
    const { site, inbound, client } = visit
    const lane = laneFor(site.lanes, client.address, inbound.req.headers, operation)
    if (lane === undefined) {
      if (preflight) return operation.observed ? this.uncharged(visit, way) : way.preflight(visit)
      const detail = 'This site asks for a contract; `admission` says how to get one.'
      return this.refuse(visit, way, operation, new Refusal('no_grant', detail))
    }
    const visitor = await this.visitors.admit(site.name, lane, client.address)
    if (visitor instanceof Refusal) return this.answer(visit, way, visitor)
    const party = { caller: visitor, contracted: false }
    const result = await this.pass(visit, way, party, operation)
    if (!(result instanceof Refusal)) return
    // A browser takes a refused preflight for a broken site, whereas it can read the refusal of the request itself.
    if (preflight && !operation.observed) return way.preflight(visit)
    await this.answer(visit, way, this.visitors.asWait(visitor, result), party)
  }

  private pass(visit: Visit, way: Way, party: Party, operation: Operation): ReturnType<Gate['pass']> {
    const passage = way.passage(visit, party)
    return this.gate.pass(party.caller, operation, operation.observed ? uncut(passage) : passage)
  }

  private async uncharged(visit: Visit, way: Way, party?: Party): Promise<void> {
    const passing = way.passage(visit, party).forward(undefined)
    this.passing.add(passing)
    await passing.finally(() => this.passing.delete(passing))
  }

  /** For what is refused before it reaches the gate. */
  private async refuse(visit: Visit, way: Way, operation: Operation | undefined, refusal: Refusal): Promise<void> {
    const { site, inbound, client } = visit
    const { method = '', url: target = '', headers } = inbound.req
    const observed = site.config.mode === 'observe' || undefined
    const attempted: Attempted = operation ?? { door: 'site', method, target, host: site.host, observed }
    const user_agent =
      headers['user-agent'] && clip(this.gate.core.redactor.text(headers['user-agent']), MAX_USER_AGENT)
    await this.gate.refusals.record(undefined, attempted, refusal, { address: client.text, user_agent })
    await this.answer(visit, way, refusal)
  }

  private async answer(visit: Visit, way: Way, refusal: Refusal, party?: Party): Promise<void> {
    const { site, inbound } = visit
    const passable = inbound.intact && inbound.req.url?.startsWith('/')
    if (inbound.gone) return
    if (site.config.mode === 'observe' && passable) return this.uncharged(visit, way, party)
    await this.brakes[party?.contracted ? 'holders' : 'others'].apply()
    way.refuse(visit, renderForSite(visit, refusal))
  }
}

function operationOf({ site, inbound }: Visit): Operation | Refusal | Promise<Operation | Refusal> {
  const target = inbound.req.url ?? ''
  const path = readPath(target)
  if (path instanceof Refusal) return path
  return describe(inbound, { door: 'site', address: { kind: 'paths', path }, target, host: site.host }, site.classifier)
}

/** A contract's holder has nowhere to ask for a renewal; only the site's operator can give one. */
function withoutRenewal(refusal: Refusal, { grant }: Caller): Refusal {
  if (refusal.next !== 'renew' || grant.site === undefined) return refusal
  const detail = refusal.detail.replace('Ask for a renewal, or stop.', 'Stop until the contract ends.')
  return new Refusal(refusal.code, detail, { ...refusal.particulars, next: 'stop' }, refusal.budget)
}

export function isOpen({ open }: Site, operation: Operation): boolean {
  return open.some(
    ({ scope, anyClass }) => (anyClass || operation.class === 'read') && scope.covers(operation) === 'inside',
  )
}
