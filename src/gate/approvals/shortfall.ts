// Approving a call reserves nothing, so its budget may be gone by the time that it is drawn. This file finds that out
// in advance, for approvers.
import type { Approval } from '../../grants/attestation/approval.js'
import { allowancesAlong } from '../../grants/grant.js'
import { type Amount, type Amounts, add, addAll, exceeds, subtract } from '../../grants/meters/amount.js'
import { type Meter, metersAlong } from '../../grants/meters/check.js'
import { amountLeft } from '../../grants/meters/meter.js'
import type { Allowance } from '../../grants/terms.js'
import { type Lineage, membersOf } from '../lineage.js'
import { addSharedMeters, meterKeys, poolOf } from '../match.js'
import type { Services } from '../services.js'
import type { ApprovalSummary } from './pending.js'

/** A meter that cannot cover a call, or cannot cover it together with the other calls that wait. */
export interface Shortfall extends Pick<Meter, 'kind' | 'grant' | 'allowance'> {
  unit: string
  left: Amount
  needed: Amount
  /** What other open approvals would take from the meter. It is absent if the call does not fit even without them. */
  others?: Amount
}

/** Names the meters of a call: in the order of `metersAlong`, and then the pool. */
export function meterIdsOf({ keys, poolKey }: Lineage, allowances: readonly Allowance[]): string[] {
  return [...keys.flatMap((key, depth) => [`${key} ${allowances[depth]?.name}`, key]), poolKey]
}

/** Sums what the calls of some open approvals would take from each meter. */
export class OpenCosts {
  private readonly byMeter = new Map<string, Amounts>()
  private readonly counted = new Set<string>()

  add({ id, meters = [], cost = {} }: ApprovalSummary): void {
    this.counted.add(id)
    for (const meter of meters) {
      const sum = this.byMeter.get(meter) ?? {}
      addAll(sum, cost)
      this.byMeter.set(meter, sum)
    }
  }

  /** What all but `approval` would take of one unit. */
  besides({ id, cost }: Approval, meter: string, unit: string): Amount {
    const sum = this.byMeter.get(meter)?.[unit]
    return sum === undefined ? 0 : subtract(sum, this.counted.has(id) ? cost?.[unit] : undefined)
  }
}

/** Finds a meter that is too low for an approval's call, or else one that is too low for it and the others together. */
export async function shortfallOf(
  { store, config }: Services,
  grant: Lineage,
  approval: Approval,
  openCosts: OpenCosts,
): Promise<Shortfall | undefined> {
  const pool = poolOf(grant, config.value)
  return store.view(meterKeys(grant, pool), (rows) => {
    const chain = allowancesAlong(membersOf(rows, grant) ?? [], approval.allowance)
    let shared: Shortfall | undefined
    for (const [index, meter] of addSharedMeters(metersAlong(chain), rows, grant, pool).entries()) {
      for (const [unit, needed] of Object.entries(approval.cost ?? {})) {
        const left = amountLeft(meter.quota, meter.usage, unit)
        if (left === undefined) continue
        const shortfall = { kind: meter.kind, grant: meter.grant, allowance: meter.allowance, unit, left, needed }
        if (exceeds(needed, left)) return shortfall
        const others = openCosts.besides(approval, approval.meters?.[index] ?? '', unit)
        if (exceeds(add(others, needed), left)) shared ??= { ...shortfall, others }
      }
    }
    return shared
  })
}
