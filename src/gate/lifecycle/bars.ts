// A bar keeps a workload or a subject from getting contracts, at every site, until an operator lifts it.
import { type Key, Table, type Tx } from '../../store/store.js'
import type { Actor } from './amend.js'

export type BarTarget = { kind: 'workload' | 'subject'; name: string }

export interface Bar extends BarTarget, Actor {
  at: number
}

export const BARS = new Table<Bar>('bar')

export function barKey({ kind, name }: BarTarget): Key<Bar> {
  return BARS.key(`${kind} ${name}`)
}

/** False if it was barred already. */
export function barIn(tx: Tx, party: BarTarget, { by, reason }: Actor): boolean {
  if (tx.get(barKey(party)) !== undefined) return false
  tx.put(barKey(party), { ...party, at: tx.now, by, reason })
  record(tx, 'bar', party, { by, reason })
  return true
}

/** False if it was not barred. */
export function liftIn(tx: Tx, party: BarTarget, authority: Actor): boolean {
  if (tx.get(barKey(party)) === undefined) return false
  tx.delete(barKey(party))
  record(tx, 'lift', party, authority)
  return true
}

function record(tx: Tx, event: 'bar' | 'lift', { kind, name }: BarTarget, { by, reason }: Actor): void {
  const whom = kind === 'workload' ? { workload: name } : { data: { subject: name } }
  tx.record({ time: undefined, event, door: 'site', ...whom, by, reason })
}
