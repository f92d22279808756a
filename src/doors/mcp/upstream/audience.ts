import type { Recipient } from '../call.js'
import { within } from '../patience.js'

const MAX_HELD_QUESTIONS = 32
/** How long a cancelled call may still be the source of a message. */
const LINGER_MS = 1000
const MAX_TURN_WAIT_MS = 1000
/** A server that has finished this many calls without a question is taken not to ask any. */
const QUIET_CALLS = 16

/** A call in flight. */
export interface Seat {
  recipient: Recipient
  /** The task that it waits on, if any. */
  task: string | undefined
  cancelled: boolean
}

interface Held {
  candidates: Set<Seat>
  found(recipient: Recipient | undefined): void
}

/**
 * Over stdio, a log line or a question does not say which call it belongs to. It goes to a caller only when no
 * other caller can be meant; it is never a guess between two.
 */
export class Audience {
  private readonly seats = new Set<Seat>()
  private readonly held = new Set<Held>()

  private readonly queue = new Set<() => void>()
  private finished = 0
  private hasAsked = false

  get isEmpty(): boolean {
    return this.seats.size === 0
  }

  /**
   * Two questions at once could not be told apart, so a call that may bring one gives the calls of others a moment
   * to finish or to ask theirs. Undefined if it need not wait.
   */
  turn({ client: { capabilities }, party }: Recipient): Promise<unknown> | undefined {
    if (!this.hasAsked && this.finished >= QUIET_CALLS) return undefined
    if (!capabilities.elicitation && !capabilities.sampling) return undefined
    if ([...this.seats].every((seat) => seat.recipient.party === party)) return undefined
    let wake: () => void
    const free = new Promise<void>((resolve) => {
      wake = resolve
      this.queue.add(wake)
    })
    return within(MAX_TURN_WAIT_MS, free).finally(() => this.queue.delete(wake))
  }

  join(recipient: Recipient, task: string | undefined): Seat {
    const seat = { recipient, task, cancelled: false }
    this.seats.add(seat)
    return seat
  }

  leave(seat: Seat): void {
    this.seats.delete(seat)
    this.finished++
    if (this.isEmpty) this.queue.values().next().value?.()
    for (const held of this.held) {
      if (held.candidates.delete(seat)) this.review(held)
    }
  }

  cancel(seat: Seat): void {
    seat.cancelled = true
    for (const held of this.held) this.review(held)
    setTimeout(() => this.leave(seat), LINGER_MS).unref()
  }

  /** Whom a notification is for. A modern client reads logs per request, so there the request must be certain too. */
  listener(task: string | undefined): Recipient | undefined {
    const candidates = this.candidates(task)
    const recipient = soleCaller(candidates)
    return recipient?.client.era === 'modern' && candidates.size > 1 ? undefined : recipient
  }

  /**
   * Whom a question is for. A call cannot finish before its question is answered, so among several callers it is
   * found by waiting for the others to finish.
   */
  addressee(task: string | undefined): Promise<Recipient | undefined> {
    this.hasAsked = true
    return new Promise((found) => {
      const held = { candidates: this.candidates(task), found }
      const parties = new Set([...held.candidates].map((seat) => seat.recipient.party))
      // With a question held for each caller, none would ever finish. Failing the last lets the others through.
      const deadlock = parties.size > 1 && this.held.size + 1 >= Math.min(parties.size, MAX_HELD_QUESTIONS)
      if (deadlock) return found(undefined)
      this.held.add(held)
      this.review(held)
    })
  }

  private candidates(task: string | undefined): Set<Seat> {
    return new Set(task === undefined ? this.seats : [...this.seats].filter((seat) => seat.task === task))
  }

  private review(held: Held): void {
    const recipient = soleCaller(held.candidates)
    const hopeless = held.candidates.size === 0 || [...held.candidates].some((seat) => seat.cancelled)
    if (recipient === undefined && !hopeless) return
    this.held.delete(held)
    held.found(recipient)
  }
}

/** The newest live call, if all are of one caller. */
function soleCaller(seats: Set<Seat>): Recipient | undefined {
  let party: string | undefined
  let newest: Recipient | undefined
  for (const { recipient, cancelled } of seats) {
    party ??= recipient.party
    if (recipient.party !== party) return undefined
    if (!cancelled) newest = recipient
  }
  return newest
}
