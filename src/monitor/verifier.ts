import type { Storage } from '../store/open.js'
import { Kind } from '../store/store.js'
import type { Progress, Verification } from '../store/verify.js'

export interface Verified extends Verification {
  at: string
  by: string
}

const LAST = new Kind<Verified>('verification').key('last')

/** Runs one verification at a time, and keeps the result of the last for every node to show. */
export class Verifier {
  /** Of the one that runs on this node. */
  progress: Progress | undefined
  private queue: Promise<unknown> = Promise.resolve()
  private waiting: Promise<Verified> | undefined

  constructor(private readonly storage: Storage) {}

  /** Those who ask while one runs share the next, since the one that runs does not cover what came after its start. */
  verify(by: string): Promise<Verified> {
    this.waiting ??= this.queue.then(() => this.run(by))
    this.queue = this.waiting.catch(() => undefined)
    return this.waiting
  }

  async last(): Promise<Verified | undefined> {
    return this.storage.store.view([LAST], (rows) => rows.get(LAST))
  }

  private async run(by: string): Promise<Verified> {
    const { store } = this.storage
    this.waiting = undefined
    this.progress = { done: 0, total: 0 }
    try {
      const verified = { ...(await this.storage.verify(this.progress)), at: new Date(store.now()).toISOString(), by }
      // The answer matters most when the store is in trouble.
      await store.transact([LAST], (tx) => tx.put(LAST, verified)).catch(() => undefined)
      return verified
    } finally {
      this.progress = undefined
    }
  }
}
