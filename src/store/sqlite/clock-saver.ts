import { CLOCK, type Clock, type SavedClock } from '../clock.js'
import { type Store, StoreUnavailable } from '../store.js'

/** Saving the clock costs an idle gateway a sync. A crash, with the wall clock then set back, can lose this much time. */
const SAVE_CLOCK_MS = 10_000

/** Saves a store's clock in that store, so that its time carries on after a restart. */
export class ClockSaver {
  private lastSaved: SavedClock = { time: 0, corrections: [] }

  constructor(
    private readonly store: Store,
    private readonly clock: Clock,
  ) {}

  /** Saves the clock if the last save is old at the store's time `now`, or the clock has been corrected since. */
  saveIfDue(now: number): void {
    const { time, corrections } = this.lastSaved
    if (now >= time + SAVE_CLOCK_MS || this.clock.corrections !== corrections) this.save()
  }

  async save(): Promise<void> {
    const { saved } = this.clock
    try {
      await this.store.transact([CLOCK], (tx) => tx.put(CLOCK, saved), { allowOnLowDisk: true })
      this.lastSaved = saved
    } catch (error) {
      // An outage is logged where it starts, and the save stays due.
      if (!(error instanceof StoreUnavailable)) throw error
    }
  }
}
