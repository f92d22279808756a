import { IndexedSet } from '../../../async/indexed-set.js'
import type { Lineage } from '../../../gate/lineage.js'
import type { CallContext } from '../call.js'

/** Each held question is reviewed whenever a call ends, so their number is kept small. */
const MAX_HELD_QUESTIONS = 32

/** A call in flight. */
export interface ActiveCall {
  place: number
  recipient: CallContext
  /** The task that it waits on, if any. */
  task: string | undefined
}

interface Held {
  candidates: Set<ActiveCall>
  found(recipient: CallContext | undefined): void
}

/**
 * Decides who gets a log line or a question that does not name its call, as over stdio. A server may send one at any
 * time after its reply, so it can concern any grant that the server has served, whichever calls are in flight.
 */
export class CallAttribution {
  private readonly seats = new IndexedSet<ActiveCall>()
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

  join(recipient: CallContext, task: string | undefined): ActiveCall {
    this.served(recipient.grant)
    return this.seats.add({ place: 0, recipient, task })
  }

  leave(seat: ActiveCall): void {
    this.seats.delete(seat)
    for (const held of this.held) {
      if (held.candidates.delete(seat)) this.review(held)
    }
  }

  /** A held question may be that of the cancelled call, so the calls that remain do not inherit it. */
  cancel(seat: ActiveCall): void {
    for (const held of this.held) {
      if (held.candidates.has(seat)) this.resolve(held, undefined)
    }
    this.leave(seat)
  }

  /** Whom a log line is for. */
  listener(task: string | undefined): CallContext | undefined {
    const recipient = soleCaller(this.candidates(task))
    return recipient && this.owns(recipient, task) ? recipient : undefined
  }

  /** Whom a question is for. Among several callers, it is held until the calls of all but one have finished. */
  async addressee(task: string | undefined): Promise<CallContext | undefined> {
    const candidates = this.candidates(task)
    const owners = candidates.map((seat) => seat.recipient).filter((recipient) => this.owns(recipient, task))
    if (owners.length === 0) return undefined
    const recipient = await new Promise<CallContext | undefined>((found) => {
      const held = { candidates: new Set(candidates), found }
      this.held.add(held)
      this.review(held)
    })
    return owners.find((owner) => owner === recipient)
  }

  /** A message that names a task belongs to its candidates, since only the grant that began a task can wait on it. */
  private owns({ grant }: CallContext, task: string | undefined): boolean {
    return task !== undefined || this.mayHear(grant)
  }

  private candidates(task: string | undefined): ActiveCall[] {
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

  private resolve(held: Held, recipient: CallContext | undefined): void {
    this.held.delete(held)
    held.found(recipient)
  }
}

/** One of these calls, if all are of one caller. */
function soleCaller(seats: ActiveCall[]): CallContext | undefined {
  const last = seats.at(-1)?.recipient
  return seats.every(({ recipient }) => recipient.party === last?.party) ? last : undefined
}
