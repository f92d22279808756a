// Which contracts a workload holds at a site.
import { approvalKeyOf } from '../../../gate/match.js'
import { type Grant, statusOf } from '../../../grants/grant.js'
import type { Class } from '../../../grants/operation.js'
import type { Rows, Tx } from '../../../store/store.js'
import { type Key, Table } from '../../../store/table.js'
import { GRANTS } from '../../../store/tables.js'
import type { AgreedTerms } from './offer.js'

/** A contract as its workload's row lists it. */
export interface IndexedContract {
  id: string
  dpop: boolean
}

export interface LiveContract extends IndexedContract {
  grant: Grant
}

/** By site, subject and workload: the oldest first, and at most one that is live for each profile. */
const HOLDINGS = new Table<IndexedContract[]>('holding')

export function contractIndexKey({ holder }: AgreedTerms): Key<IndexedContract[]> {
  return HOLDINGS.key(approvalKeyOf(holder.site, holder.subject, holder.workload))
}

export function liveOf(rows: Rows, contracts: IndexedContract[]): LiveContract[] {
  return contracts.flatMap((held) => {
    const grant = rows.get(GRANTS.key(held.id))
    return grant !== undefined && statusOf([grant], rows.now) === 'active' ? [{ ...held, grant }] : []
  })
}

/** Adds or changes `contract`, and leaves out those that have ended. */
export function saveContractIndex(
  tx: Tx,
  key: Key<IndexedContract[]>,
  live: LiveContract[],
  contract: IndexedContract,
): void {
  const contracts = live.map(({ id, dpop }) => (id === contract.id ? contract : { id, dpop }))
  // The row has no end of its own, since an operator may extend the contract.
  tx.put(key, contracts.includes(contract) ? contracts : [...contracts, contract])
  tx.publish(key)
}

/** The classes of its terms that a contract may use so far. */
export function openClasses({ only }: Grant): Class[] {
  return only?.classes ?? []
}
