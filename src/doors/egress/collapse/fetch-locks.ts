import { randomUUID } from 'node:crypto'
import type { Logger } from 'pino'
import { Waiters } from '../../../async/waiters.js'
import { LEASE_MS } from '../../../hosts/pace/fleet-schedule.js'
import { logFault } from '../../../store/faults.js'
import type { Store, Tx } from '../../../store/store.js'
import { type Key, Table } from '../../../store/table.js'

interface FetchLockRow {
  holder: string
  until: number
}

/** `fetch-claim` is the stored name of this table. */
const FETCH_LOCKS = new Table<FetchLockRow>('fetch-claim')
/** How often a waiting node checks a lock, in case its holder has died or its release was not announced. */
const POLL_MS = 1000

/** Lets one node of a fleet fetch something while the others wait. A lock only saves work, so it may safely expire. */
export class FetchLocks {
  private readonly waiters = new Waiters()

  constructor(
    private readonly store: Store,
    private readonly log: Logger,
  ) {
    store.watch((key) => this.waiters.wakeAll(key))
  }

  /**
   * Takes the lock, and returns the function that releases it. If another holds it, this instead waits until that
   * holder has finished, for at most `maxWaitMs`, and returns undefined.
   */
  async takeOrAwait(name: string, maxWaitMs: number): Promise<(() => void) | undefined> {
    const key = FETCH_LOCKS.key(name)
    const holder = randomUUID()
    const current = await this.takeOrRenew(key, holder, true)
    if (current === holder) return this.keepRenewing(key, holder)
    for (const deadline = performance.now() + maxWaitMs; performance.now() < deadline; ) {
      // The sleep starts before the check, so that a release in between is not missed.
      const woken = this.waiters.sleep(key, POLL_MS)
      const isHeld = await this.store.view([key], (rows) => {
        const row = rows.get(key)
        return row?.holder === current && row.until > rows.now
      })
      if (!isHeld) break
      await woken
    }
    return undefined
  }

  /** Renews the lock if `holder` has it, or takes it if it is free and `mayTake`. Returns its holder afterwards. */
  private takeOrRenew(key: Key<FetchLockRow>, holder: string, mayTake: boolean): Promise<string> {
    return this.store.transact([key], (tx) => {
      const row = tx.get(key)
      const isFree = row === undefined || row.until <= tx.now
      if (row?.holder !== holder && !(isFree && mayTake)) return row?.holder ?? ''
      tx.put(key, { holder, until: tx.now + LEASE_MS }, tx.now + LEASE_MS)
      return holder
    })
  }

  /** Renews the lock until the returned function releases it. */
  private keepRenewing(key: Key<FetchLockRow>, holder: string): () => void {
    // A failure is only logged, since a lock that is neither renewed nor released expires.
    const onFault = (error: unknown): undefined => logFault(this.log, error, 'a claim was not updated')
    const renewal = setInterval(() => this.takeOrRenew(key, holder, false).catch(onFault), LEASE_MS / 3).unref()
    const release = (tx: Tx): void => {
      if (tx.get(key)?.holder !== holder) return
      tx.delete(key)
      tx.publish(key)
    }
    return () => {
      clearInterval(renewal)
      this.store.transact([key], release, { lazy: true }).catch(onFault)
    }
  }
}
