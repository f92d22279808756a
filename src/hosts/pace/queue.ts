// The words of this folder:
//
//   gap     the least time between two requests to a host
//   turn    the right to send the next request, which one node has at a time; unused turns are saved for bursts
//   slot    one unit of the host's cap on concurrency, which is not a grant's `in_flight` slot
//   hold    a time for which the host has asked that nothing be sent
//   lease   the turn or the slots that the fleet's schedule gives one node
//   permit  the right to send one request, which a node gives out within its lease
import { FairQueue } from './fair-queue.js'
import { LEASE_MS, type NodeLease, type NodeReport, type Pace } from './fleet-schedule.js'

/** Bounds the memory of one host's queue on one node. The value is a round guess. */
const MAX_WAITING_PER_HOST = 20_000
/** A job is a root grant's task. One job may fill only a quarter of the queue, which leaves room for the others. */
const MAX_WAITING_PER_JOB = 5000
/** Requests wait in the queue through a hold of up to this long. A longer one is refused at once, with its length. */
export const LONGEST_QUEUED_HOLD_MS = 5000
/** How often a busy node renews its lease. A renewal can be late by a whole period without the lease being lost. */
const HEARTBEAT_MS = LEASE_MS / 3
/** No request starts this close to the end of a lease, since a request takes a moment to be sent. */
const LEASE_MARGIN_MS = 1000

/** The right to send one request. Both methods may be called more than once. */
export interface SendPermit {
  /** Reports that the request has been sent, which starts the gap before the next one. */
  sent(): void
  /** Frees the request's slot, and gives up its turn if it was never sent. */
  release(): void
}

/** Why a request left the queue without a permit: it would wait too long, the store failed, or it was withdrawn. */
export type NoPermit = { retryAfterMs: number } | { fault: unknown } | { withdrawn: true }

export interface QueueEntry {
  /** The job, then the task within it. */
  owner: readonly [string, string]
  /** Whether the request may use a saved turn, as a browser's subresources may. */
  readonly mayBurst: boolean
  /** The latest time at which the request may start, on the clock of `performance.now()`. */
  readonly deadline: number
  resolve(result: SendPermit | NoPermit): void
}

/** What a queue needs from its `HostState`. */
export interface QueueHost {
  pace(): Pace
  /** The time until the host's hold ends, or 0 if it has none. */
  holdMs(): number
  report(report: Omit<NodeReport, 'node'>): Promise<NodeLease>
  logFault(error: unknown): void
}

/** A lease, with the pace that it was granted for, and its times on the clock of `performance.now()`. */
interface HeldLease extends NodeLease {
  pace: Pace
  startAt: number
  validUntil: number
}

/**
 * One node's queue of requests for one host. It starts them as its lease from the fleet's schedule allows (see
 * `fleet-schedule.ts`), in an order that is fair between jobs.
 *
 * A request is waiting from `join` until it gets a `SendPermit` or a `NoPermit`. With a permit it is running until
 * `release`. The queue itself is in one of three states:
 *
 * - Idle: no request is waiting or running. The next heartbeat gives up the lease, if there is one.
 * - Reporting: a report is in flight (`reporting`), and no request starts. The answer leads to leased, or to idle if
 *   the node was leaving. If the report fails, the waiting requests fail too, and the lease is dropped.
 * - Leased: `lease` says what may start. The queue reports again when `reportDue` is set, when a heartbeat is due, or
 *   when the pace has changed.
 *
 * `advance` makes each move between the states: it reports, starts requests or sets the timer.
 */
export class HostQueue {
  /** The waiting requests, in the order in which they will start. */
  private readonly queue = new FairQueue<QueueEntry>()
  /** The same requests, oldest first, for finding those whose deadline is near. */
  private readonly byArrival = new Set<QueueEntry>()
  /** Those of the waiting requests that may use a saved turn. */
  private readonly burstable = new Set<QueueEntry>()
  private lease: HeldLease | undefined
  /** The number of requests that hold a permit. Only this class writes it. */
  running = 0
  /** Whether a request holds the fleet's turn and has not been sent yet. */
  private midTurn = false
  /** Whether a turn was used or given up since the last report. */
  private turnEnded = false
  /** The last request that was sent, until the schedule has been told of it. */
  private lastSend: { at: number; fromSaved: boolean } | undefined
  private reporting: Promise<void> | undefined
  /** Whether the schedule must be told of something, or asked for news, before another request starts. */
  private reportDue = false
  private reportedAt = 0
  private timer: NodeJS.Timeout | undefined
  private timerAt = 0

  constructor(private readonly host: QueueHost) {}

  get waiting(): number {
    return this.queue.size
  }

  get isBusy(): boolean {
    return this.running > 0 || this.queue.size > 0
  }

  /** Whether a permit can be had without queueing: the fleet goes by shares, and this node has a slot to spare. */
  get hasFreeSlot(): boolean {
    const lease = this.lease
    if (lease?.turn !== 'any' || this.running >= lease.slots || this.queue.size > 0) return false
    if (this.reporting !== undefined || this.reportDue || this.host.holdMs() > 0) return false
    return this.isCurrent(lease, performance.now())
  }

  /** Takes a permit without queueing. Call this only while `hasFreeSlot` is true. */
  takeFreeSlot(): SendPermit {
    this.wakeAt(this.reportedAt + HEARTBEAT_MS, performance.now())
    return this.newPermit(false, false)
  }

  /** Queues a request, or refuses it at once if the queue is full or it is not expected to start in time. */
  join(entry: QueueEntry): void {
    const now = performance.now()
    const waitMs = this.expectedWaitMs(entry, now)
    const isFull = this.queue.size >= MAX_WAITING_PER_HOST || this.queue.sizeOf(entry.owner[0]) >= MAX_WAITING_PER_JOB
    const wouldBeLate = waitMs > 0 && now + waitMs > entry.deadline
    if (isFull || wouldBeLate || this.host.holdMs() > LONGEST_QUEUED_HOLD_MS) {
      entry.resolve({ retryAfterMs: waitMs })
      return
    }
    if (this.queue.size === 0 && this.lease?.turn !== 'any') this.reportDue = true
    this.queue.add(entry)
    this.byArrival.add(entry)
    if (entry.mayBurst) this.burstable.add(entry)
    this.advance()
  }

  withdraw(entry: QueueEntry): void {
    if (!this.byArrival.has(entry)) return
    this.finishWaiting(entry, { withdrawn: true })
    if (this.queue.size === 0 && this.lease?.turn !== 'any') this.refreshLease()
  }

  /**
   * Moves a waiting fetch to another job that wants the same response, so that this job need not wait behind the first
   * job's backlog.
   */
  promote(entry: QueueEntry, owner: QueueEntry['owner']): void {
    const wouldGoSooner = this.queue.sizeOf(owner[0]) === 0 && this.queue.sizeOf(entry.owner[0]) > 1
    if (!wouldGoSooner || !this.queue.delete(entry)) return
    entry.owner = owner
    this.queue.add(entry)
  }

  /** Withdraws every waiting request, as when the host has been closed. */
  withdrawAll(): void {
    for (const entry of this.byArrival) this.withdraw(entry)
  }

  /** Reports again as soon as possible, because the schedule or this node's demand has changed. */
  refreshLease(): void {
    if (this.lease === undefined && !this.isBusy) return
    this.reportDue = true
    this.advance()
  }

  /** Gives up this node's entry in the schedule, so that the other nodes need not wait for its lease to end. */
  async leave(): Promise<void> {
    this.withdrawAll()
    this.refreshLease()
    while (this.reporting !== undefined) await this.reporting
    clearTimeout(this.timer)
  }

  /** Does whatever is due now. It is safe to call at any time, except within a store step. */
  advance(): void {
    // Nothing starts while a report is in flight, because its numbers must still be true when the answer comes.
    if (this.reporting !== undefined) return
    const now = performance.now()
    const lease = this.lease
    if (this.reportDue || (this.isBusy && !this.isCurrent(lease, now))) {
      this.reporting = this.report(now)
      return
    }
    if (lease === undefined || !this.isBusy) return
    const holdEndsAt = now + this.host.holdMs()
    const startAt = Math.max(holdEndsAt, lease.startAt)
    if (holdEndsAt <= now) this.startRequests(lease, now)
    this.refuseLate(lease, holdEndsAt, now)
    const [oldest] = this.byArrival
    const nextEvent = Math.min(oldest?.deadline ?? Infinity, oldest !== undefined && startAt > now ? startAt : Infinity)
    this.wakeAt(Math.min(nextEvent, this.reportedAt + HEARTBEAT_MS), now)
  }

  /** Whether a lease can be used without reporting first: it is recent, and was granted for the present pace. */
  private isCurrent(lease: HeldLease | undefined, now: number): boolean {
    if (lease === undefined || now >= lease.validUntil || now >= this.reportedAt + HEARTBEAT_MS) return false
    const { gapMs, concurrency } = this.host.pace()
    return lease.pace.gapMs === gapMs && lease.pace.concurrency === concurrency
  }

  private startRequests(lease: HeldLease, now: number): void {
    if (lease.turn === 'any') {
      while (this.running < lease.slots && this.queue.size > 0) this.start(this.queue.shift(), false, false)
    } else if (lease.turn === 'ours') {
      const [burstEntry] = lease.savedTurns >= 1 ? this.burstable : []
      const isDue = now >= lease.startAt
      const next = isDue ? this.queue.shift() : burstEntry
      if (next === undefined) return
      lease.turn = 'theirs'
      this.start(next, true, !isDue)
    }
  }

  private start(entry: QueueEntry | undefined, holdsTurn: boolean, fromSaved: boolean): void {
    if (entry !== undefined) this.finishWaiting(entry, this.newPermit(holdsTurn, fromSaved))
  }

  /**
   * `holdsTurn` is set when the fleet goes by turns, and `fromSaved` when a saved turn lets the request skip the gap.
   */
  private newPermit(holdsTurn: boolean, fromSaved: boolean): SendPermit {
    let stage: 'started' | 'sent' | 'released' = 'started'
    const endTurn = (): void => {
      if (!holdsTurn) return
      this.midTurn = false
      this.turnEnded = true
      this.reportDue = true
    }
    this.running++
    this.midTurn ||= holdsTurn
    return {
      sent: () => {
        if (stage !== 'started') return
        stage = 'sent'
        this.lastSend = { at: performance.now(), fromSaved }
        endTurn()
        if (holdsTurn) this.advance()
      },
      release: () => {
        if (stage === 'released') return
        if (stage === 'started') endTurn()
        stage = 'released'
        this.running--
        this.reportDue ||= this.lease?.reportsFinishes ?? true
        // With nobody waiting and nothing to report, the heartbeat that is already set is all that is needed.
        if (this.reportDue || this.queue.size > 0) this.advance()
      },
    }
  }

  /** Refuses the oldest requests as soon as it is certain that they cannot start before their deadlines. */
  private refuseLate(lease: HeldLease, holdEndsAt: number, now: number): void {
    for (const entry of this.byArrival) {
      const startAt = entry.mayBurst && lease.savedTurns >= 1 ? holdEndsAt : Math.max(holdEndsAt, lease.startAt)
      if (entry.deadline > startAt && holdEndsAt - now <= LONGEST_QUEUED_HOLD_MS) return
      this.finishWaiting(entry, { retryAfterMs: startAt - now })
      if (this.queue.size === 0 && lease.turn !== 'any') this.refreshLease()
    }
  }

  /** Estimates a new request's wait: one gap for each request that will go before it, on this node or another. */
  private expectedWaitMs(entry: QueueEntry, now: number): number {
    const { gapMs, burst } = this.host.pace()
    const holdMs = this.host.holdMs()
    const lease = this.lease !== undefined && now < this.lease.validUntil ? this.lease : undefined
    if (gapMs === 0) return holdMs
    if (entry.mayBurst && this.burstable.size + 1 <= (lease?.savedTurns ?? burst)) return holdMs
    const aheadHere = this.queue.ahead(entry.owner)
    const aheadElsewhere = lease?.othersWaiting.reduce((sum, waiting) => sum + Math.min(waiting, aheadHere + 1), 0) ?? 0
    const untilFirstMs = this.midTurn || this.lastSend !== undefined ? gapMs : (lease?.startAt ?? now) - now
    return Math.max(holdMs, untilFirstMs) + (aheadHere + aheadElsewhere) * gapMs
  }

  private finishWaiting(entry: QueueEntry, result: SendPermit | NoPermit): void {
    this.queue.delete(entry)
    this.byArrival.delete(entry)
    this.burstable.delete(entry)
    entry.resolve(result)
  }

  private async report(askedAt: number): Promise<void> {
    const { running, waiting, midTurn, turnEnded, lastSend } = this
    const pace = this.host.pace()
    const leaving = !this.isBusy
    const sent = lastSend && { agoMs: askedAt - lastSend.at, fromSaved: lastSend.fromSaved }
    this.reportDue = false
    this.turnEnded = false
    this.reportedAt = askedAt
    try {
      const lease = await this.host.report({ pace, running, waiting, midTurn, turnEnded, sent, leaving })
      // A request that was sent while the report was in flight goes into the next report.
      if (this.lastSend === lastSend) this.lastSend = undefined
      const validUntil = askedAt + lease.validForMs - LEASE_MARGIN_MS
      this.lease = leaving ? undefined : { pace, startAt: performance.now() + lease.startInMs, validUntil, ...lease }
    } catch (fault) {
      this.host.logFault(fault)
      this.lease = undefined
      this.reporting = undefined
      for (const entry of this.byArrival) this.finishWaiting(entry, { fault })
      if (this.isBusy) this.wakeAt(performance.now() + HEARTBEAT_MS, performance.now())
      return
    }
    this.reporting = undefined
    this.advance()
  }

  /** Calls `advance` by the time `at`. An earlier timer is kept, since waking early is harmless and saves on timers. */
  private wakeAt(at: number, now: number): void {
    if (this.timer !== undefined && this.timerAt <= at) return
    clearTimeout(this.timer)
    this.timerAt = at
    const wake = (): void => {
      this.timer = undefined
      this.advance()
    }
    this.timer = setTimeout(wake, Math.ceil(at - now)).unref()
  }
}
