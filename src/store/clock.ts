import { uptime } from 'node:os'
import type { Logger } from 'pino'
import { aheadMs, type Corrections } from '../grants/dates.js'
import type { StoreReader } from './reader.js'
import { Table } from './table.js'

/** A smaller difference between the wall clock and the store's is drift, and is followed at once. */
const JUMP_MS = 1000
/** A jump is accepted once it has lasted this long. That is also how late a grant ends when a slow clock is corrected. */
const CONFIRM_MS = 5000
/** A jump ahead undoes a jump back if their sizes differ by no more than this share. Clocks are also set by hand. */
const UNDO_TOLERANCE = 0.1
/**
 * The corrections that are kept. They are few because every commit on PostgreSQL reads the list. Dropping the oldest
 * changes only how times from before the next one are shown.
 */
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

type ClockState =
  /** The wall clock has not been read yet. `savedTime` is the time at which the store was left. */
  | { name: 'starting'; savedTime: number }
  /** The last reading of the wall clock agreed with the store's time. */
  | { name: 'in_step' }
  /** The wall clock has disagreed since `since`, on the monotonic clock, and is ignored for now. */
  | { name: 'jumped'; since: number }

const IN_STEP: ClockState = { name: 'in_step' }

/**
 * The store's time. It runs on the monotonic clock, is kept in step with a wall clock, and never runs backwards.
 * A lasting jump ahead counts as time that has passed. A lasting jump back becomes a correction, which moves only dates.
 * So does the jump ahead that undoes it.
 *
 * The first reading moves the clock from `starting` to `in_step`, since there is nothing to check it against. A reading
 * that disagrees moves it to `jumped`. It returns to `in_step` when a reading agrees again, or when the jump is
 * accepted: after `CONFIRM_MS`, or at once if the machine was suspended.
 */
export class Clock {
  corrections: Corrections = []
  /** When the store's time last leapt ahead, on the monotonic clock. */
  leaptAt = -Infinity
  private state: ClockState = { name: 'starting', savedTime: 0 }
  /** The latest time that has been given out. */
  private time = 0
  /** The store's time less the monotonic clock's. */
  private offsetMs = 0
  private uptimeLeadMs = uptimeLeadMs()

  /** If `replacement` is given, it is read in place of both the wall clock and the monotonic clock. */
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
    this.state = { name: 'starting', savedTime: saved.time }
    this.merge(saved)
  }

  /** Adopts a saved clock. Nodes measure one jump a little differently, and the first to save it wins. */
  merge({ time, corrections }: SavedClock): void {
    const agrees = Math.abs(aheadMs(corrections) - aheadMs(this.corrections)) < JUMP_MS / 2
    const isLater = (corrections.at(-1)?.at ?? 0) >= (this.corrections.at(-1)?.at ?? 0)
    if (agrees || isLater) this.corrections = corrections
    this.notBefore(time)
  }

  /** Advances the store's time to `time`, if it is not there yet. */
  notBefore(time: number): void {
    if (time > this.now()) this.set(time)
  }

  /** Takes a reading of this machine's wall clock, and gives the store's time. */
  observeNow(): number {
    this.observe(Date.now())
    return this.replacement === undefined ? this.time : this.now()
  }

  /** Takes a reading of the wall clock that is up to `ageMs` old. */
  observe(date: number, ageMs = 0): void {
    if (this.replacement !== undefined) return
    const now = this.now()
    const earliest = date + aheadMs(this.corrections)
    // A reading that is behind by no more than its age agrees with the store's time.
    const differenceMs = earliest > now ? earliest - now : Math.min(0, Math.ceil(earliest + ageMs - now))
    if (Math.abs(differenceMs) <= JUMP_MS) {
      if (this.state.name === 'jumped') this.log.info("the clock agrees with the store's time again")
      if (differenceMs !== 0) this.set(now + differenceMs)
      this.state = IN_STEP
      return
    }
    if (this.state.name === 'in_step') {
      this.state = { name: 'jumped', since: performance.now() }
      this.log.warn({ by_ms: differenceMs }, 'the clock has jumped')
    }
    const hasLasted = this.state.name === 'jumped' && performance.now() - this.state.since >= CONFIRM_MS
    if (this.state.name === 'starting' || hasLasted || (differenceMs > 0 && this.wasSuspended())) {
      this.acceptJump(now, differenceMs, hasLasted)
      this.state = IN_STEP
    }
  }

  /** Follows a jump of the wall clock. `hasLasted` is false for a jump that was found at a start or after a suspend. */
  private acceptJump(now: number, jumpMs: number, hasLasted: boolean): void {
    const warn = (message: string): void => this.log.warn({ by_ms: jumpMs }, message)
    if (jumpMs < 0) {
      warn('the clock was set back; dates follow it, and grants keep the time that they had left')
      // A store of format 1 may have stood still at its last time, so the correction covers the rows that have it.
      this.correct(this.state.name === 'starting' ? this.state.savedTime : now, -jumpMs)
      return
    }
    // After a start or a suspend the monotonic clock has missed time, so the whole jump may really have passed.
    const undoneMs = hasLasted ? this.undoneBy(jumpMs) : 0
    if (undoneMs > 0) {
      warn('the clock was put right; dates follow it, and grants keep the time that they had left')
      this.correct(now, -undoneMs)
    } else if (this.state.name !== 'starting') {
      warn('the clock stays ahead, so that time counts as having passed')
    }
    this.set(now + jumpMs - undoneMs)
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
  private wasSuspended(): boolean {
    const before = this.uptimeLeadMs
    this.uptimeLeadMs = uptimeLeadMs()
    return this.uptimeLeadMs - before > JUMP_MS
  }

  /** Sets the store's time. If `time` is in its past, it stands still until the monotonic clock has caught up. */
  private set(time: number): void {
    if (this.state.name !== 'starting' && time > this.time + JUMP_MS) this.leaptAt = performance.now()
    this.offsetMs = time - performance.now()
    this.time = Math.max(this.time, time)
  }
}

/** How far the machine's uptime is ahead of the monotonic clock. Only the uptime runs during a suspend. */
function uptimeLeadMs(): number {
  return uptime() * 1000 - performance.now()
}
