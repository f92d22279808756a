// A bar keeps a workload or a subject from getting contracts, at every site, until an operator lifts it.
import type { Tx } from '../../store/store.js'
import { type Key, Table } from '../../store/table.js'

/** Who changed a grant or a bar, and why. */
export interface Actor {
  /** A user's name, the id of an ancestor, or `holder`. */
  by: string
  reason?: string
}

export type BarTarget = { kind: 'workload' | 'subject'; name: string }

export interface Bar extends BarTarget, Actor {
  at: number
}

export const BARS = new Table<Bar>('bar')

export function barKey({ kind, name }: BarTarget): Key<Bar> {
  return BARS.key(`${kind} ${name}`)
}

/** Bars a workload or a subject, unless it is barred already. */
export function barIn(tx: Tx, target: BarTarget, { by, reason }: Actor): void {
  if (tx.get(barKey(target)) !== undefined) return
  tx.put(barKey(target), { ...target, at: tx.now, by, reason })
  record(tx, 'bar', target, { by, reason })
}

/** Lifts a bar. Gives false if there was none. */
export function liftIn(tx: Tx, target: BarTarget, actor: Actor): boolean {
  if (tx.get(barKey(target)) === undefined) return false
  tx.delete(barKey(target))
  record(tx, 'lift', target, actor)
  return true
}

function record(tx: Tx, event: 'bar' | 'lift', { kind, name }: BarTarget, { by, reason }: Actor): void {
  const named = kind === 'workload' ? { workload: name } : { data: { subject: name } }
  tx.record({ event, door: 'site', ...named, by, reason })
}
