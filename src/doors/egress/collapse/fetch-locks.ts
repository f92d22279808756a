import { randomUUID } from 'node:crypto'
import type { Logger } from 'pino'
import { Waiters } from '../../../async/waiters.js'
import { LEASE_MS } from '../../../hosts/pace/fleet-schedule.js'
import { logFault } from '../../../store/faults.js'
import type { Store } from '../../../store/store.js'
import { type Key, Table } from '../../../store/table.js'

interface FetchLockRow {
  holder: string
  until: number
}

const CLAIMS = new Table<FetchLockRow>('fetch-claim')
const POLL_MS = 1000

export type Release = () => void

/** Lets one node of a fleet fetch a thing while the others wait. A claim saves work and guards nothing, so it may lapse. */
export class FetchLocks {
  private readonly waiters = new Waiters()

  constructor(
    private readonly store: Store,
    private readonly log: Logger,
  ) {
    store.watch((key) => this.waiters.wakeAll(key))
  }

  /** Takes the claim; or waits for its holder to finish, for `maxWaitMs` at most, and gives nothing. */
  async takeOrAwait(name: string, maxWaitMs: number): Promise<Release | undefined> {
    const key = CLAIMS.key(name)
    const holder = randomUUID()
    const current = await this.hold(key, holder, true)
    if (current === holder) return this.keep(key, holder)
    for (const deadline = performance.now() + maxWaitMs; performance.now() < deadline; ) {
      // Asleep before looking, so that a release in between is not missed.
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

  /** Gives the holder that the claim then has. */
  private hold(key: Key<FetchLockRow>, holder: string, mayTake: boolean): Promise<string> {
    return this.store.transact([key], (tx) => {
      const row = tx.get(key)
      const isFree = row === undefined || row.until <= tx.now
      if (row?.holder !== holder && !(isFree && mayTake)) return row?.holder ?? ''
      tx.put(key, { holder, until: tx.now + LEASE_MS }, tx.now + LEASE_MS)
      return holder
    })
  }

  private keep(key: Key<FetchLockRow>, holder: string): Release {
    // A claim that is neither renewed nor released lapses by itself.
    const failed = (error: unknown): undefined => logFault(this.log, error, 'a claim was not updated')
    const renewal = setInterval(() => this.hold(key, holder, false).catch(failed), LEASE_MS / 3).unref()
    return () => {
      clearInterval(renewal)
      const releasing = this.store.transact(
        [key],
        (tx) => {
          if (tx.get(key)?.holder !== holder) return
          tx.delete(key)
          tx.publish(key)
        },
        { lazy: true },
      )
      releasing.catch(failed)
    }
  }
}
