import { readJson } from '../../grants/json.js'
import { type Amounts, addAll } from '../../grants/meters/amount.js'
import type { Address, Class } from '../../grants/operation.js'
import { type Code, Refusal } from '../../grants/refusal.js'
import { baseCost, candidateAllowances, costOf } from '../../grants/scope/match.js'
import { type Allowance, CompiledTerms, type Terms } from '../../grants/terms.js'
import type { Recorded } from '../../ledger/entry.js'
import { addressOf } from '../check/samples.js'
import { ScopeBuilder } from './scope-builder.js'

/** How many allowances a suggestion may have. The value is a round guess, well past what a person would read. */
const MAX_GROUPS = 200
/** The refusals that a larger grant would have avoided. */
const CURED_BY_LARGER_GRANT: Code[] = ['out_of_scope', 'exhausted', 'expired', 'pool_exhausted']
/** The refusals after which an agent tries again. They show what it needs, but do not count as further calls. */
const RETRIED: Code[] = ['approval_required', 'rate_limited', 'too_many_in_flight', 'host_backoff', 'gave_up']

/** The requests that one allowance will serve. */
export interface RequestGroup {
  name: string
  class: Class
  /** The allowance that the requests drew on. It is undefined if they were out of scope. */
  original: Allowance | undefined
  scope: ScopeBuilder
  methods: Set<string>
  cost: Amounts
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
    if (event === 'settle' || entry.data?.background === true) return
    const refusal = event === 'refuse' ? code : undefined
    const address = addressIn(entry)
    const curable = refusal === undefined || CURED_BY_LARGER_GRANT.includes(refusal) || RETRIED.includes(refusal)
    const group = curable && address && kind && this.groupFor(entry, address, kind)
    if (!group || !address || !group.scope.add(address)) {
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
      this.groups.set(key, { name, class: kind, original, scope, methods: new Set(), cost: {}, refused: 0 })
    }
    return this.groups.get(key)
  }
}

function addressIn({ door, operation = '', target = '' }: Recorded): Address | undefined {
  if (door === 'models') return target.endsWith('/') ? undefined : addressOf('models', target)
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

/** A refusal has no cost in the ledger, but a write's has the arguments that it would have been priced by. */
function refusedCost({ args, door = 'tools', target = '' }: Recorded, group: RequestGroup, address: Address): Amounts {
  const read = readJson(JSON.stringify(args ?? {}))
  const parsed = read instanceof Refusal ? undefined : read
  const operation = { door, class: group.class, method: '', address, target, args: parsed }
  const cost = group.original && costOf(group.original, operation)
  return cost === undefined || cost instanceof Refusal ? baseCost(operation) : cost
}
