import { LRUCache } from 'lru-cache'
import type { Logger } from 'pino'
import type { Entry, Recorded } from '../ledger/entry.js'
import { logFault } from '../store/faults.js'
import type { Store, Transactor, Urgency } from '../store/store.js'
import type { Draw } from './draw.js'
import type { Outcome } from './passage.js'
import { Roster } from './roster.js'
import { settle, settleEntry, settleKeys } from './settling.js'

const IN_DUE_COURSE: Urgency = { lazy: true, essential: true }
const MAX_UNRECORDED = 100_000

/** Sees to it that every draw is settled once: by its own request, or else by recovery. */
export class Settler {
  /** Draws that a request of this process will settle. */
  readonly running = new Roster<Draw>()
  /** Settles whose commit failed, kept for recovery to write. Another node may do it first, so the oldest give way. */
  private readonly unrecorded = new LRUCache<string, { drawn: Entry; entry: Entry }>({ max: MAX_UNRECORDED })

  constructor(
    private readonly store: Store,
    private readonly log: Logger,
  ) {}

  /** Gives the entry, unless the draw was settled before. */
  settle(draw: Draw, outcome: Outcome): Entry | undefined {
    if (!this.running.delete(draw)) return undefined
    const { entry: drawn, ticket } = draw
    const entry = draw.settlement(outcome)
    this.store
      .transact(ticket.keys, (tx) => settle(tx, drawn, entry, ticket.keys), IN_DUE_COURSE)
      .catch((error) => {
        logFault(this.log, error, 'a settle was not recorded')
        this.unrecorded.set(draw.id, { drawn, entry })
      })
    return entry
  }

  /** A draw that nobody here knows the end of stays spent, gives up its slot, and has the outcome `unknown`. */
  async settleOrphans(draws: Recorded[], chain: Transactor): Promise<void> {
    const running = new Set(this.running.all().map(({ id }) => id))
    const orphans = draws.filter(({ id }) => !running.has(id))
    const settling = orphans.map(async (found) => {
      const { drawn, entry } = this.unrecorded.get(found.id) ?? { drawn: found, entry: settleEntry(found.id, found) }
      const keys = settleKeys(drawn)
      await chain.transact(keys, (tx) => settle(tx, drawn, entry, keys), { essential: true })
      this.unrecorded.delete(found.id)
    })
    await Promise.all(settling)
  }
}
