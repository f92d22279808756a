// Which contracts a workload holds at a site.
import { bindingOf } from '../../../gate/ticket.js'
import { type Grant, statusOf } from '../../../grants/grant.js'
import type { Class } from '../../../grants/operation.js'
import { GRANTS } from '../../../store/kinds.js'
import { type Key, Kind, type Rows, type Tx } from '../../../store/store.js'
import type { Deal } from './offer.js'

/** A contract as its workload's row lists it. */
export interface Held {
  id: string
  dpop: boolean
}

export interface Live extends Held {
  grant: Grant
}

/** By site, subject and workload: the oldest first, and at most one that is live for each profile. */
const HOLDINGS = new Kind<Held[]>('holding')

export function holdingKey({ holder }: Deal): Key<Held[]> {
  return HOLDINGS.key(bindingOf(holder.site, holder.subject, holder.workload))
}

export function liveOf(rows: Rows, contracts: Held[]): Live[] {
  return contracts.flatMap((held) => {
    const grant = rows.get(GRANTS.key(held.id))
    return grant !== undefined && statusOf([grant], rows.now) === 'active' ? [{ ...held, grant }] : []
  })
}

/** Adds or changes `contract`, and leaves out those that have ended. */
export function saveHolding(tx: Tx, key: Key<Held[]>, live: Live[], contract: Held): void {
  const contracts = live.map(({ id, dpop }) => (id === contract.id ? contract : { id, dpop }))
  // The row has no end of its own, since an operator may extend the contract.
  tx.put(key, contracts.includes(contract) ? contracts : [...contracts, contract])
  tx.announce(key)
}

/** The classes of its terms that a contract may use so far. */
export function openClasses({ only }: Grant): Class[] {
  return only?.classes ?? []
}
