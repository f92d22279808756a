import type { Lineage } from '../../../gate/callers.js'
import { Roster } from '../../../gate/roster.js'
import type { Recipient } from '../call.js'

/** Each held question is reviewed whenever a call ends, so their number is kept small. */
const MAX_HELD_QUESTIONS = 32

/** A call in flight. */
export interface Seat {
  place: number
  recipient: Recipient
  /** The task that it waits on, if any. */
  task: string | undefined
}

interface Held {
  candidates: Set<Seat>
  found(recipient: Recipient | undefined): void
}

/**
 * Decides who gets a log line or a question that does not name its call, as over stdio. A server may send one at any
 * time after its reply, so it can concern any grant that the server has served, whichever calls are in flight.
 */
export class Audience {
  private readonly seats = new Roster<Seat>()
  private readonly held = new Set<Held>()
  private firstGrant: string | undefined
  private hasServedSeveral = false

  get isEmpty(): boolean {
    return this.seats.size === 0
  }

  get hasServed(): boolean {
    return this.firstGrant !== undefined
  }

  served({ id }: Lineage): void {
    this.firstGrant ??= id
    if (id !== this.firstGrant) this.hasServedSeveral = true
  }

  /** Whether all that the server has done was for this grant. */
  mayHear({ id }: Lineage): boolean {
    return !this.hasServedSeveral && (this.firstGrant ?? id) === id
  }

  join(recipient: Recipient, task: string | undefined): Seat {
    this.served(recipient.grant)
    return this.seats.add({ place: 0, recipient, task })
  }

  leave(seat: Seat): void {
    this.seats.delete(seat)
    for (const held of this.held) {
      if (held.candidates.delete(seat)) this.review(held)
    }
  }

  /** A held question may be that of the cancelled call, so the calls that remain do not inherit it. */
  cancel(seat: Seat): void {
    for (const held of this.held) {
      if (held.candidates.has(seat)) this.resolve(held, undefined)
    }
    this.leave(seat)
  }

  /** Whom a log line is for. */
  listener(task: string | undefined): Recipient | undefined {
    const recipient = soleCaller(this.candidates(task))
    return recipient && this.owns(recipient, task) ? recipient : undefined
  }

  /** Whom a question is for. Among several callers, it is held until the calls of all but one have finished. */
  async addressee(task: string | undefined): Promise<Recipient | undefined> {
    const candidates = this.candidates(task)
    const owners = candidates.map((seat) => seat.recipient).filter((recipient) => this.owns(recipient, task))
    if (owners.length === 0) return undefined
    const recipient = await new Promise<Recipient | undefined>((found) => {
      const held = { candidates: new Set(candidates), found }
      this.held.add(held)
      this.review(held)
    })
    return owners.find((owner) => owner === recipient)
  }

  /** A message that names a task belongs to its candidates, since only the grant that began a task can wait on it. */
  private owns({ grant }: Recipient, task: string | undefined): boolean {
    return task !== undefined || this.mayHear(grant)
  }

  private candidates(task: string | undefined): Seat[] {
    return this.seats.all().filter((seat) => task === undefined || seat.task === task)
  }

  private review(held: Held): void {
    const seats = [...held.candidates]
    const recipient = soleCaller(seats)
    if (recipient === undefined) {
      // With a question held for each of these callers, none would ever finish. Failing one lets the others through.
      const parties = new Set(seats.map((seat) => seat.recipient.party))
      const theirs = [...this.held].filter((one) => [...one.candidates].every((seat) => held.candidates.has(seat)))
      const deadlock = theirs.length >= parties.size || this.held.size > MAX_HELD_QUESTIONS
      if (!deadlock) return
    }
    this.resolve(held, recipient)
  }

  private resolve(held: Held, recipient: Recipient | undefined): void {
    this.held.delete(held)
    held.found(recipient)
  }
}

/** One of these calls, if all are of one caller. */
function soleCaller(seats: Seat[]): Recipient | undefined {
  const last = seats.at(-1)?.recipient
  return seats.every(({ recipient }) => recipient.party === last?.party) ? last : undefined
}
