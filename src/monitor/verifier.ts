import type { Logger } from 'pino'
import { z } from 'zod'
import { SerialQueue } from '../async/serial-queue.js'
import { isoDateOf } from '../grants/dates.js'
import { logFault } from '../store/faults.js'
import { type Progress, verificationSchema } from '../store/ledger/verify.js'
import type { Storage } from '../store/open.js'
import { Table } from '../store/table.js'

/** The result of a verification, with when it ended and who asked for it. */
export const verifiedSchema = verificationSchema.extend({ at: z.string(), by: z.string() })
export type Verified = z.output<typeof verifiedSchema>

const LAST = new Table<Verified>('verification').key('last')

/** Runs one verification at a time, and keeps the result of the last for every node to show. */
export class Verifier {
  /** The progress of the verification that is running on this node, if one is. */
  progress: Progress | undefined
  private readonly queue = new SerialQueue()
  private waiting: Promise<Verified> | undefined

  constructor(
    private readonly storage: Storage,
    private readonly log: Logger,
  ) {}

  /**
   * Verifies the ledger. Callers who ask during a verification share the next, since the running one misses newer
   * entries.
   */
  verify(by: string): Promise<Verified> {
    this.waiting ??= this.queue.run(async () => {
      this.waiting = undefined
      const verified = await this.run(by)
      // The result is returned even if it cannot be saved, since it matters most when the store is in trouble.
      await this.storage.store
        .transact([LAST], (tx) => tx.put(LAST, verified))
        .catch((error) => logFault(this.log, error, 'a verification was not saved'))
      return verified
    })
    return this.waiting
  }

  /** Verifies against the caller's checkpoint. The result is not saved, since the fault may lie in that checkpoint. */
  verifyAgainst(by: string, checkpoint: string): Promise<Verified> {
    return this.queue.run(() => this.run(by, checkpoint))
  }

  async last(): Promise<Verified | undefined> {
    return this.storage.store.view([LAST], (rows) => rows.get(LAST))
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
