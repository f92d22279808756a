import { Batch, type RowSet } from '../batch.js'
import type { Clock } from '../clock.js'
import type { Journal } from '../ledger/journal.js'
import type { Key, Tx } from '../store.js'

export interface QueuedStep {
  keys: readonly Key[]
  run(tx: Tx): unknown
  resolve(result: unknown): void
  reject(error: unknown): void
}

/** The steps that will share one transaction, and then the rows that it has locked for them. */
export class PendingTransaction implements RowSet {
  readonly keys = new Set<string>()
  readonly steps: QueuedStep[] = []
  private readonly results: unknown[] = []
  private readonly values = new Map<string, unknown>()
  private declared: readonly string[] = []

  add(step: QueuedStep): void {
    this.steps.push(step)
    for (const key of step.keys) this.keys.add(key)
  }

  /**
   * Runs the steps on the locked rows. A step that throws is rejected with its own error, and the caller deals with the
   * others.
   */
  run(rows: Map<string, string>, journal: Journal, clock: Clock): Batch {
    for (const [key, json] of rows) this.values.set(key, JSON.parse(json))
    const batch = new Batch(this, journal)
    batch.now = clock.now()
    batch.corrections = clock.corrections
    for (const step of this.steps) {
      this.declared = step.keys
      try {
        this.results.push(step.run(batch))
      } catch (error) {
        step.reject(error)
        throw error
      }
    }
    this.declared = EVERY_KEY
    return batch
  }

  resolve(): void {
    for (const [index, step] of this.steps.entries()) step.resolve(this.results[index])
  }

  reject(error: Error): void {
    for (const step of this.steps) step.reject(error)
  }

  get(key: string): unknown {
    if (this.declared !== EVERY_KEY) checkDeclared(this.declared, key)
    return this.values.get(key)
  }

  set(key: string, value: unknown): void {
    checkDeclared(this.declared, key)
    this.values.set(key, value)
  }
}

const EVERY_KEY: readonly string[] = []

/** A row that was not locked would read as absent, and a limit would then hold on no node. */
export function checkDeclared(declared: readonly string[], key: string): void {
  if (!declared.includes(key)) throw new Error(`a step touched the key "${key}" without declaring it`)
}
