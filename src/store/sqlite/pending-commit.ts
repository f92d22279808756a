import type { Block } from '../../ledger/chain.js'
import type { Batch } from '../batch.js'

/** A batch, and the promise that its steps wait on. */
export class PendingCommit {
  /** Whether the batch is committed as soon as the writer is free. A batch of lazy steps is not due until its timer fires. */
  isDue = false
  /** The blocks of the segment that the batch fills, if it fills one. */
  filled: Block[] | undefined
  readonly durable: Promise<void>
  // The promise's executor sets these two before the constructor returns.
  resolve!: () => void
  reject!: (error: Error) => void

  constructor(readonly batch: Batch) {
    this.durable = new Promise((resolve, reject) => Object.assign(this, { resolve, reject }))
    // Each step learns of a failure through its own promise, and a batch may have no such step.
    this.durable.catch(() => undefined)
  }
}
