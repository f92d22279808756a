import { uptime } from 'node:os'
import type { Logger } from 'pino'
import { aheadMs, type Corrections } from '../grants/dates.js'
import type { StoreReader } from './reader.js'
import { Table } from './store.js'

/** A smaller difference between the wall clock and the store's is drift, and is followed at once. */
const JUMP_MS = 1000
/** A jump is accepted once it has lasted this long. That is also how late a grant ends when a slow clock is corrected. */
const CONFIRM_MS = 5000
/** A jump ahead undoes a jump back if their sizes differ by no more than this share. Clocks are also set by hand. */
const UNDO_TOLERANCE = 0.1
/** Every commit on PostgreSQL reads the list. Dropping a correction changes only how times from before the next are shown. */
const MAX_CORRECTIONS = 32

/** What a restart and the other nodes need to carry the store's time on. */
export interface SavedClock {
  time: number
  corrections: Corrections
}

export const CLOCK = new Table<SavedClock>('clock').key('store')

/** The saved clock, brought up to the last commit of any chain. */
export async function readClock(reader: StoreReader): Promise<SavedClock> {
  const { time = 0, corrections = [] } = (await reader.row(CLOCK)) ?? {}
  const ends = await Promise.all((await reader.chains()).map((chain) => reader.head(chain)))
  return { time: Math.max(time, ...ends.map((end) => end?.time ?? 0)), corrections }
}

/**
 * The store's time. It runs on the monotonic clock, is kept in step with a wall clock, and never runs backwards.
 * A lasting jump ahead counts as time that has passed. A lasting jump back becomes a correction, which moves only dates.
 * So does the jump ahead that undoes it.
 */
export class Clock {
  corrections: Corrections = []
  /** When the time last leapt ahead, on the monotonic clock. */
  leaptAt = -Infinity
  private time = 0
  /** The store's time less the monotonic clock's. */
  private offsetMs = 0
  /** Whether the wall clock is yet to be read. A first reading has nothing to be checked against, so it is accepted. */
  private starting = true
  /** The time at which the store had been left. */
  private resumedAt = 0
  /** When the wall clock made a jump that has not been accepted yet, on the monotonic clock. */
  private jumpedAt: number | undefined
  private uptimeLeadMs = uptimeLeadMs()

  /** `replacement` is read in place of all clocks, if given. */
  constructor(
    private readonly log: Logger,
    private readonly replacement?: () => number,
  ) {}

  get saved(): SavedClock {
    return { time: this.now(), corrections: this.corrections }
  }

  now(): number {
    this.time = Math.max(this.time, this.replacement?.() ?? Math.floor(performance.now() + this.offsetMs))
    return this.time
  }

  /** Carries on from where the store was left. Call `observe` next. */
  resume(saved: SavedClock): void {
    this.starting = true
    this.resumedAt = saved.time
    this.merge(saved)
  }

  /** Takes on what was stored. Nodes measure one jump a little differently, and the first to save it wins. */
  merge({ time, corrections }: SavedClock): void {
    const agrees = Math.abs(aheadMs(corrections) - aheadMs(this.corrections)) < JUMP_MS / 2
    const isLater = (corrections.at(-1)?.at ?? 0) >= (this.corrections.at(-1)?.at ?? 0)
    if (agrees || isLater) this.corrections = corrections
    this.notBefore(time)
  }

  notBefore(time: number): void {
    if (time > this.now()) this.set(time)
  }

  /** Takes a reading of the wall clock that is up to `ageMs` old. */
  observe(date: number, ageMs = 0): void {
    if (this.replacement !== undefined) return
    const now = this.now()
    const earliest = date + aheadMs(this.corrections)
    // A reading that is behind by no more than its age agrees with the store's time.
    const differenceMs = earliest > now ? earliest - now : Math.min(0, Math.ceil(earliest + ageMs - now))
    if (Math.abs(differenceMs) > JUMP_MS) {
      this.jumped(now, differenceMs)
    } else {
      if (this.jumpedAt !== undefined) this.log.info("the clock agrees with the store's time again")
      this.jumpedAt = undefined
      if (differenceMs !== 0) this.set(now + differenceMs)
    }
    this.starting = false
  }

  private jumped(now: number, by_ms: number): void {
    if (!this.starting && this.jumpedAt === undefined) {
      this.jumpedAt = performance.now()
      this.log.warn({ by_ms }, 'the clock has jumped')
    }
    const confirmed = performance.now() - (this.jumpedAt ?? -Infinity) >= CONFIRM_MS
    if (!confirmed && !(by_ms > 0 && this.hasSlept())) return
    this.jumpedAt = undefined
    if (by_ms < 0) {
      this.log.warn({ by_ms }, 'the clock was set back; dates follow it, and grants keep the time that they had left')
      // A store of format 1 may have stood still at its last time, so the correction covers the rows that have it.
      this.correct(this.starting ? this.resumedAt : now, -by_ms)
      return
    }
    // After a start or a suspend the monotonic clock has missed time, so the whole jump may really have passed.
    const undoneMs = this.starting || !confirmed ? 0 : this.undoneBy(by_ms)
    if (undoneMs > 0) {
      this.log.warn({ by_ms }, 'the clock was put right; dates follow it, and grants keep the time that they had left')
      this.correct(now, -undoneMs)
    } else if (!this.starting) {
      this.log.warn({ by_ms }, 'the clock stays ahead, so that time counts as having passed')
    }
    this.set(now + by_ms - undoneMs)
  }

  /** How much of a jump ahead only undoes the last jump back. Counting that as time would refill pools early. */
  private undoneBy(jumpMs: number): number {
    const setBackMs = aheadMs(this.corrections) - aheadMs(this.corrections.slice(0, -1))
    return Math.abs(jumpMs - setBackMs) <= setBackMs * UNDO_TOLERANCE ? Math.min(jumpMs, setBackMs) : 0
  }

  /** Moves the dates from the store's time `at` on back by `backMs`. */
  private correct(at: number, backMs: number): void {
    const correction = { at, ahead_ms: aheadMs(this.corrections) + backMs }
    this.corrections = [...this.corrections, correction].slice(-MAX_CORRECTIONS)
  }

  /** Whether the machine has been suspended since the last call. */
  private hasSlept(): boolean {
    const before = this.uptimeLeadMs
    this.uptimeLeadMs = uptimeLeadMs()
    return this.uptimeLeadMs - before > JUMP_MS
  }

  /** If `time` has been passed already, the store's time stands still until it comes round again. */
  private set(time: number): void {
    if (!this.starting && time > this.time + JUMP_MS) this.leaptAt = performance.now()
    this.offsetMs = time - performance.now()
    this.time = Math.max(this.time, time)
  }
}

/** This grows while the machine is suspended, because its uptime then runs and the monotonic clock does not. */
function uptimeLeadMs(): number {
  return uptime() * 1000 - performance.now()
}
