import { Batch } from '../batch.js'
import type { Clock } from '../clock.js'
import type { Journal } from '../ledger/journal.js'
import type { Tx } from '../store.js'
import type { Key } from '../table.js'

export interface QueuedStep {
  keys: readonly Key[]
  run(tx: Tx): unknown
  resolve(result: unknown): void
  reject(error: unknown): void
}

/** The steps that will share one transaction. */
export class PendingTransaction {
  readonly keys = new Set<string>()
  readonly steps: QueuedStep[] = []
  private readonly results: unknown[] = []

  add(step: QueuedStep): void {
    this.steps.push(step)
    for (const key of step.keys) this.keys.add(key)
  }

  /**
   * Runs the steps on the locked rows. A step that throws is rejected with its own error, and the caller deals with the
   * others.
   */
  run(rows: Map<string, string>, journal: Journal, clock: Clock): Batch {
    const values = new Map<string, unknown>()
    for (const key of this.keys) values.set(key, journal.keychain.read(key, rows.get(key)))
    const batch = new Batch(values, journal)
    batch.now = clock.now()
    batch.corrections = clock.corrections
    for (const step of this.steps) {
      batch.declaredKeys = step.keys
      try {
        this.results.push(step.run(batch))
      } catch (error) {
        step.reject(error)
        throw error
      }
    }
    return batch
  }

  resolve(): void {
    for (const [index, step] of this.steps.entries()) step.resolve(this.results[index])
  }

  reject(error: Error): void {
    for (const step of this.steps) step.reject(error)
  }
}
