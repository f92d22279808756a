import { readJson } from '../../grants/json.js'
import { type Amounts, addAll, exceeds } from '../../grants/meters/amount.js'
import type { Address, Class } from '../../grants/operation.js'
import { type Code, CURED_BY_LARGER_GRANT, Refusal } from '../../grants/refusal.js'
import { baseCost, candidateAllowances, costOf } from '../../grants/scope/match.js'
import { type Allowance, CompiledTerms, type Terms } from '../../grants/terms.js'
import type { Recorded } from '../../ledger/entry.js'
import { adjustments } from '../../ledger/reservations.js'
import { addressOf } from '../check/samples.js'
import { ScopeBuilder } from './scope-builder.js'

/** How many allowances a suggestion may have. The value is a round guess, well past what a person would read. */
const MAX_GROUPS = 200
/** The refusals after which an agent tries again. They show what it needs, but do not count as further calls. */
const RETRIED: Code[] = [
  'approval_required',
  'rate_limited',
  'too_many_in_flight',
  'host_backoff',
  'budget_held',
  'gave_up',
]

/** The requests that one allowance will serve. */
export interface RequestGroup {
  name: string
  class: Class
  /** The allowance that the requests drew on. It is undefined if they were out of scope. */
  original: Allowance | undefined
  scope: ScopeBuilder
  methods: Set<string>
  /** What has been spent and is held, at the entry that was last added. */
  cost: Amounts
  /** The most that `cost` has been. A model call needs room for its reservation, although it gets most of that back. */
  peak: Amounts
  refused: number
}

/** What a grant's ledger shows that it needed. */
export class ObservedNeeds {
  readonly groups = new Map<string, RequestGroup>()
  /** Requests that no profile would serve, counted by why. */
  readonly leftOut = new Map<string, number>()
  /** The meters that ran out. */
  readonly exhaustedMeters = new Set<string>()
  lastedMs = 0
  private readonly compiled: CompiledTerms
  /** The draws that have a reservation and no settle yet, by their ids. */
  private readonly reserving = new Map<string, { draw: Recorded; group: RequestGroup }>()

  constructor(
    readonly issue: Recorded,
    readonly terms: Terms,
  ) {
    this.compiled = new CompiledTerms(terms)
  }

  add(entry: Recorded): void {
    const { event, code, count = 1, class: kind, operation: method = '' } = entry
    if (event !== 'draw' && event !== 'refuse' && event !== 'settle') return
    this.lastedMs = Math.max(this.lastedMs, Date.parse(entry.time) - Date.parse(this.issue.time))
    if (event === 'settle') this.settle(entry)
    if (event === 'settle' || entry.data?.background === true) return
    const refusal = event === 'refuse' ? code : undefined
    const address = addressIn(entry)
    const curable = refusal === undefined || CURED_BY_LARGER_GRANT.includes(refusal) || RETRIED.includes(refusal)
    const group = curable && address && kind && this.groupFor(entry, address, kind)
    // A route that names no model is recorded as `PROVIDER/`. It needs no pattern, since any of its models covers it.
    const needsNoPattern = address?.kind === 'models' && address.name.endsWith('/')
    if (!group || !address || !(needsNoPattern || group.scope.add(address))) {
      const why = curable ? 'a target that a scope cannot name exactly' : refusal
      this.leftOut.set(why, (this.leftOut.get(why) ?? 0) + count)
      return
    }
    if ('path' in address) group.methods.add(method)
    if (entry.meter !== undefined) this.exhaustedMeters.add(entry.meter)
    if (refusal === undefined) addAll(group.cost, entry.cost ?? {})
    else if (CURED_BY_LARGER_GRANT.includes(refusal)) {
      group.refused += count
      const cost = refusedCost(entry, group, address)
      for (let call = 0; call < count; call++) addAll(group.cost, cost)
    }
    if (event === 'draw' && entry.reserved !== undefined) this.reserving.set(entry.id, { draw: entry, group })
    raisePeak(group)
  }

  private settle(entry: Recorded): void {
    const { draw, group } = this.reserving.get(entry.draw ?? '') ?? {}
    if (draw === undefined || group === undefined) return
    this.reserving.delete(draw.id)
    for (const { cost } of adjustments(draw, entry)) addAll(group.cost, cost)
    raisePeak(group)
  }

  private groupFor(entry: Recorded, address: Address, kind: Class): RequestGroup | undefined {
    const drawnOn = entry.grant === this.issue.grant ? entry.allowance : entry.via?.at(-1)?.[1]
    const original =
      entry.code === 'out_of_scope'
        ? undefined
        : (this.compiled.named(drawnOn ?? '') ?? candidateAllowances(this.compiled, address, kind)[0])
    const name = original?.name ?? `${kind}-${ownerOf(address).replace(/[^\w-]+/g, '-')}`.slice(0, 60)
    const key = `${original !== undefined} ${name}`
    if (!this.groups.has(key) && this.groups.size < MAX_GROUPS) {
      const scope = new ScopeBuilder(original?.scope)
      this.groups.set(key, { name, class: kind, original, scope, methods: new Set(), cost: {}, peak: {}, refused: 0 })
    }
    return this.groups.get(key)
  }
}

function raisePeak({ cost, peak }: RequestGroup): void {
  for (const [unit, amount] of Object.entries(cost)) if (!exceeds(peak[unit] ?? 0, amount)) peak[unit] = amount
}

function addressIn({ door, operation = '', target = '' }: Recorded): Address | undefined {
  if (door === 'models') return addressOf('models', target)
  if (door === 'site') return addressOf('paths', target)
  if (door === 'egress') return addressOf('urls', operation === 'CONNECT' ? `https://${target}` : target)
  return addressOf(operation.includes('/') ? 'tools' : 'apis', target)
}

/** The server, API or host of an address, after which a new allowance is named. */
function ownerOf(address: Address): string {
  if (address.kind === 'tools') return address.name.split('.')[0] ?? ''
  if (address.kind === 'models') return address.name.split('/')[0] ?? ''
  if (address.kind === 'paths') return 'site'
  return address.kind === 'apis' ? address.api : address.origin.host
}

/** A refusal has no cost in the ledger, but has what would have priced it: a write's arguments, or a reservation. */
function refusedCost(
  { args, reserved, door = 'tools', target = '' }: Recorded,
  group: RequestGroup,
  address: Address,
): Amounts {
  const read = readJson(JSON.stringify(args ?? {}))
  const parsed = read instanceof Refusal ? undefined : read
  const operation = { door, class: group.class, method: '', address, target, args: parsed, reservation: reserved }
  const cost = group.original && costOf(group.original, operation)
  return cost === undefined || cost instanceof Refusal ? { ...baseCost(operation), ...reserved } : cost
}
