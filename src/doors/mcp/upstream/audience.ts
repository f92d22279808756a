import type { Lineage } from '../../../gate/callers.js'
import { Roster } from '../../../gate/roster.js'
import type { Recipient } from '../call.js'
import { within } from '../waiting.js'

const MAX_HELD_QUESTIONS = 32
/** How long a call that has ended may still be the source of a message. */
const LINGER_MS = 1000
const TURN_MS = 1000
/** For a call to a tool that is asking another caller something. */
const MAX_TURN_MS = 60_000
/** A server that has finished this many calls without a question is taken not to ask any. */
const QUIET_CALLS = 16

/** A call in flight. */
export interface Seat {
  place: number
  /** How many calls came before it. */
  arrival: number
  recipient: Recipient
  /** The tool or prompt that it names. */
  name: string | undefined
  /** The task that it waits on, if any. */
  task: string | undefined
  asked: boolean
  cancelled: boolean
}

interface Held {
  candidates: Set<Seat>
  found(recipient: Recipient | undefined): void
}

/**
 * Over stdio, a log line or a question does not say which call it belongs to. It goes to a caller only when no
 * other caller can be meant; it is never a guess between two grants or two sessions.
 */
export class Audience {
  private readonly seats = new Roster<Seat>()
  private readonly held = new Set<Held>()
  private readonly queue = new Set<() => void>()
  /** The grants that are, or are ancestors of, every grant that the server has worked for. */
  private overseers: Lineage['keys'] | undefined
  /** The grant of the last call to end, when that was, and when the last call of any other grant ended. */
  private readonly ended = { grant: '', at_ms: -Infinity, others_ms: -Infinity }
  private logsBetweenCalls = false
  private joined = 0
  private finished = 0
  private hasAsked = false

  get isEmpty(): boolean {
    return this.seats.size === 0
  }

  served({ keys }: Lineage): void {
    if (this.overseers !== keys) this.overseers = this.overseers?.filter((key) => keys.includes(key)) ?? keys
  }

  /** A server may log at any time after a reply, so what names no call could tell of any grant that it has served. */
  mayHear({ keys: [own] }: Lineage): boolean {
    return this.overseers?.some((key) => key === own) ?? true
  }

  /** A log line has come while no call was in flight. */
  loggedUnprompted(): void {
    this.logsBetweenCalls ||= this.overseers !== undefined
  }

  /**
   * Two questions at once could not be told apart, so a call that may bring one gives the calls of others a moment
   * to finish or to ask theirs. Undefined if it need not wait.
   */
  turn(recipient: Recipient, name: string | undefined): Promise<void> | undefined {
    const { capabilities } = recipient.client
    if (!this.hasAsked && this.finished >= QUIET_CALLS) return undefined
    if (!capabilities.elicitation && !capabilities.sampling) return undefined
    if (this.seats.all().every((seat) => isSameClient(seat.recipient, recipient))) return undefined
    return this.wait(recipient, name)
  }

  join(recipient: Recipient, name: string | undefined, task: string | undefined): Seat {
    const seat = { place: 0, arrival: this.joined++, recipient, name, task, asked: false, cancelled: false }
    this.seats.add(seat)
    this.served(recipient.grant)
    return seat
  }

  leave(seat: Seat): void {
    this.seats.delete(seat)
    this.finished++
    this.noteEnd(seat.recipient.grant)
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

  /** Whom a log line is for. While it could be a late line of another grant's call, it is for nobody. */
  listener(task: string | undefined): Recipient | undefined {
    const recipient = soleCaller(this.candidates(task))
    if (recipient === undefined || task !== undefined || this.mayHear(recipient.grant)) return recipient
    const { grant, at_ms, others_ms } = this.ended
    const quiet_ms = performance.now() - (grant === recipient.grant.id ? others_ms : at_ms)
    return this.logsBetweenCalls || quiet_ms <= LINGER_MS ? undefined : recipient
  }

  /**
   * Whom a question is for. A call cannot finish before its question is answered, so among several callers it is
   * found by waiting for the others to finish.
   */
  addressee(task: string | undefined): Promise<Recipient | undefined> {
    this.hasAsked = true
    return new Promise((found) => {
      const held = { candidates: this.candidates(task), found }
      this.held.add(held)
      this.review(held)
    })
  }

  /** Once a tool is seen asking, its callers go one by one: a second question would wait for the first call anyway. */
  private async wait(recipient: Recipient, name: string | undefined): Promise<void> {
    const deadline_ms = performance.now() + MAX_TURN_MS
    let wake = (): void => undefined
    const free = new Promise<true>((resolve) => {
      wake = () => resolve(true)
    })
    this.queue.add(wake)
    let asks = false
    while (!(await within(TURN_MS, free)) && performance.now() < deadline_ms) {
      const rivals = this.seats.all().filter((seat) => seat.name === name && !isSameClient(seat.recipient, recipient))
      asks ||= rivals.some((seat) => seat.asked)
      if (!asks || rivals.length === 0) break
    }
    this.queue.delete(wake)
  }

  private noteEnd({ id }: Lineage): void {
    const { ended } = this
    if (ended.grant !== id) ended.others_ms = ended.at_ms
    ended.grant = id
    ended.at_ms = performance.now()
  }

  private candidates(task: string | undefined): Set<Seat> {
    return new Set(this.seats.all().filter((seat) => task === undefined || seat.task === task))
  }

  private review(held: Held): void {
    const seats = [...held.candidates]
    const recipient = soleCaller(held.candidates)
    // With a question held for each of these callers, none would ever finish. Failing one lets the others through.
    const parties = new Set(seats.map((seat) => seat.recipient.party))
    const theirs = [...this.held].filter(({ candidates }) => [...candidates].every((seat) => held.candidates.has(seat)))
    const deadlock = theirs.length >= parties.size || this.held.size > MAX_HELD_QUESTIONS
    if (recipient === undefined && !seats.some((seat) => seat.cancelled)) {
      if (!deadlock || this.dealOut(theirs, seats)) return
    }
    if (recipient !== undefined) for (const seat of seats) seat.asked = true
    this.held.delete(held)
    held.found(recipient)
  }

  /** Calls of one client take a question each, in order. An answer finds its question whichever call brings it. */
  private dealOut(questions: Held[], seats: Seat[]): boolean {
    const [first] = seats.sort((one, other) => one.arrival - other.arrival)
    if (first === undefined || !seats.every((seat) => isSameClient(seat.recipient, first.recipient))) return false
    for (const [index, held] of questions.entries()) {
      const seat = seats[index] ?? first
      seat.asked = true
      this.held.delete(held)
      held.found(seat.recipient)
    }
    return true
  }
}

/** A modern client has no session, so its grant is all that it is known by. */
function isSameClient(one: Recipient, other: Recipient): boolean {
  const areModern = one.client.era === 'modern' && other.client.era === 'modern'
  return areModern ? one.grant.id === other.grant.id : one.party === other.party
}

/** A live call, if all are of one caller. */
function soleCaller(seats: Set<Seat>): Recipient | undefined {
  let party: object | undefined
  let live: Recipient | undefined
  for (const { recipient, cancelled } of seats) {
    party ??= recipient.party
    if (recipient.party !== party) return undefined
    if (!cancelled) live = recipient
  }
  return live
}
