// A bar keeps a workload or a subject from getting contracts, at every site, until an operator lifts it.
import { type Key, Kind, type Tx } from '../store/store.js'
import type { Authority } from './amending.js'

export type Party = { kind: 'workload' | 'subject'; name: string }

export interface Bar extends Party, Authority {
  at: number
}

export const BARS = new Kind<Bar>('bar')

export function barKey({ kind, name }: Party): Key<Bar> {
  return BARS.key(`${kind} ${name}`)
}

/** False if it was barred already. */
export function barIn(tx: Tx, party: Party, { by, reason }: Authority): boolean {
  if (tx.get(barKey(party)) !== undefined) return false
  tx.put(barKey(party), { ...party, at: tx.now, by, reason })
  record(tx, 'bar', party, { by, reason })
  return true
}

/** False if it was not barred. */
export function liftIn(tx: Tx, party: Party, authority: Authority): boolean {
  if (tx.get(barKey(party)) === undefined) return false
  tx.delete(barKey(party))
  record(tx, 'lift', party, authority)
  return true
}

function record(tx: Tx, event: 'bar' | 'lift', { kind, name }: Party, { by, reason }: Authority): void {
  const whom = kind === 'workload' ? { workload: name } : { data: { subject: name } }
  tx.record({ time: undefined, event, door: 'site', ...whom, by, reason })
}
