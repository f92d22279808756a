import type { Logger } from 'pino'
import { isoDateOf } from '../grants/dates.js'
import { logFault } from '../store/faults.js'
import type { Progress, Verification } from '../store/ledger/verify.js'
import type { Storage } from '../store/open.js'
import { Table } from '../store/store.js'

export interface Verified extends Verification {
  at: string
  by: string
}

const LAST = new Table<Verified>('verification').key('last')

/** Runs one verification at a time, and keeps the result of the last for every node to show. */
export class Verifier {
  /** Of the one that runs on this node. */
  progress: Progress | undefined
  private queue: Promise<unknown> = Promise.resolve()
  private waiting: Promise<Verified> | undefined

  constructor(
    private readonly storage: Storage,
    private readonly log: Logger,
  ) {}

  /** Those who ask while one runs share the next, since the one that runs does not cover what came after its start. */
  verify(by: string): Promise<Verified> {
    this.waiting ??= this.inTurn(async () => {
      this.waiting = undefined
      const verified = await this.run(by)
      // The answer matters most when the store is in trouble.
      await this.storage.store
        .transact([LAST], (tx) => tx.put(LAST, verified))
        .catch((error) => logFault(this.log, error, 'a verification was not saved'))
      return verified
    })
    return this.waiting
  }

  /** The result is not kept: the fault may lie in the checkpoint that the caller brought. */
  verifyAgainst(by: string, checkpoint: string): Promise<Verified> {
    return this.inTurn(() => this.run(by, checkpoint))
  }

  async last(): Promise<Verified | undefined> {
    return this.storage.store.view([LAST], (rows) => rows.get(LAST))
  }

  private inTurn(work: () => Promise<Verified>): Promise<Verified> {
    const turn = this.queue.then(work)
    // The queue only keeps the order. The failure goes to the caller.
    this.queue = turn.catch(() => undefined)
    return turn
  }

  private async run(by: string, against?: string): Promise<Verified> {
    this.progress = { done: 0, total: 0 }
    try {
      const verification = await this.storage.verify({ progress: this.progress, against })
      const { store } = this.storage
      return { ...verification, at: isoDateOf(store.now(), store.corrections), by }
    } finally {
      this.progress = undefined
    }
  }
}
