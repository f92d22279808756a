import { FairQueue } from './fair-queue.js'
import { LEASE_MS, type NodeLease, type NodeReport, type Pace } from './fleet-schedule.js'

const MAX_WAITING_PER_SITE = 20_000
const MAX_WAITING_PER_JOB = 5000
/** Callers are told of a longer hold at once: they have better things to do than sit through it. */
export const LONGEST_QUEUED_HOLD_MS = 5000
const HEARTBEAT_MS = LEASE_MS / 3
/** A permit is not used to its very end, since a request needs a moment to leave. */
const LEASE_MARGIN_MS = 1000

/** The right to send one request. Both methods may be called more than once. */
export interface SendPermit {
  /** The request is on the wire: the gap before the next one starts now. */
  sent(): void
  release(): void
}

export type NoPermit = { retryAfterMs: number } | { fault: unknown } | { withdrawn: true }

export interface QueueEntry {
  /** The job, then the task within it. */
  owner: readonly [string, string]
  readonly mayBurst: boolean
  /** On the clock of `performance.now()`. */
  readonly deadline: number
  resolve(result: SendPermit | NoPermit): void
}

export interface QueueHost {
  pace(): Pace
  /** How long the site has asked the fleet to stay away. */
  holdMs(): number
  report(report: Omit<NodeReport, 'node'>): Promise<NodeLease>
  logFault(error: unknown): void
}

interface HeldLease extends NodeLease {
  pace: Pace
  startAt: number
  validUntil: number
}

/** One node's queue for one site. It starts requests as the fleet's line (see `line.ts`) permits. */
export class HostQueue {
  private readonly site: QueueHost
  private readonly queue = new FairQueue<QueueEntry>()
  private readonly byArrival = new Set<QueueEntry>()
  private readonly bursting = new Set<QueueEntry>()
  private permit: HeldLease | undefined
  private running = 0
  private midTurn = false
  private turnEnded = false
  private sent: { at: number; fromSaved: boolean } | undefined
  private reporting: Promise<void> | undefined
  private reportDue = false
  private reportedAt = 0
  private timer: NodeJS.Timeout | undefined
  private timerAt = 0

  constructor(site: QueueHost) {
    this.site = site
  }

  get waiting(): number {
    return this.queue.size
  }

  get isBusy(): boolean {
    return this.running > 0 || this.queue.size > 0
  }

  /** A turn for which nobody has to queue: the site has no gap, and this node has a slot to spare. */
  spareTurn(): SendPermit | undefined {
    const permit = this.permit
    if (permit?.turn !== 'any' || this.running >= permit.slots || this.queue.size > 0) return undefined
    if (this.reporting !== undefined || this.reportDue || this.site.holdMs() > 0) return undefined
    const now = performance.now()
    if (!this.isCurrent(permit, now)) return undefined
    this.wakeAt(this.reportedAt + HEARTBEAT_MS, now)
    return this.newTurn(false, false)
  }

  join(matched: QueueEntry): void {
    const now = performance.now()
    const waitMs = this.expectedWaitMs(matched, now)
    const isFull = this.queue.size >= MAX_WAITING_PER_SITE || this.queue.sizeOf(matched.owner[0]) >= MAX_WAITING_PER_JOB
    if (isFull || this.site.holdMs() > LONGEST_QUEUED_HOLD_MS || (waitMs > 0 && now + waitMs > matched.deadline)) {
      matched.resolve({ retryAfterMs: waitMs })
      return
    }
    if (this.queue.size === 0 && this.permit?.turn !== 'any') this.reportDue = true
    this.queue.add(matched)
    this.byArrival.add(matched)
    if (matched.mayBurst) this.bursting.add(matched)
    this.advance()
  }

  withdraw(matched: QueueEntry): void {
    if (!this.byArrival.has(matched)) return
    this.finishWaiting(matched, { withdrawn: true })
    if (this.queue.size === 0 && this.permit?.turn !== 'any') this.lineChanged()
  }

  /** Another job wants the same fetch. It lends its own turn, rather than wait behind the first job's backlog. */
  promote(matched: QueueEntry, owner: QueueEntry['owner']): void {
    if (this.queue.sizeOf(owner[0]) > 0 || this.queue.sizeOf(matched.owner[0]) < 2 || !this.queue.delete(matched))
      return
    matched.owner = owner
    this.queue.add(matched)
  }

  /** Sends every waiter back to its door, which will find out why. */
  withdrawAll(): void {
    for (const matched of this.byArrival) this.withdraw(matched)
  }

  lineChanged(): void {
    if (this.permit === undefined && !this.isBusy) return
    this.reportDue = true
    this.advance()
  }

  /** Gives up this node's place, so that the others need not wait for its lease to end. */
  async leave(): Promise<void> {
    this.withdrawAll()
    this.lineChanged()
    while (this.reporting !== undefined) await this.reporting
    clearTimeout(this.timer)
  }

  advance(): void {
    // Nothing starts while a report is out: its numbers must still be true when the answer comes.
    if (this.reporting !== undefined) return
    const now = performance.now()
    const permit = this.permit
    if (this.reportDue || (this.isBusy && !this.isCurrent(permit, now))) {
      this.reporting = this.report(now)
      return
    }
    if (permit === undefined || !this.isBusy) return
    const openAt = now + this.site.holdMs()
    const startAt = Math.max(openAt, permit.startAt)
    if (openAt <= now) this.startRequests(permit, now)
    this.refuseLate(permit, openAt, now)
    const [oldest] = this.byArrival
    const nextEvent = Math.min(oldest?.deadline ?? Infinity, oldest !== undefined && startAt > now ? startAt : Infinity)
    this.wakeAt(Math.min(nextEvent, this.reportedAt + HEARTBEAT_MS), now)
  }

  private isCurrent(permit: HeldLease | undefined, now: number): boolean {
    if (permit === undefined || now >= permit.validUntil || now >= this.reportedAt + HEARTBEAT_MS) return false
    const { gapMs, concurrency } = this.site.pace()
    return permit.pace.gapMs === gapMs && permit.pace.concurrency === concurrency
  }

  private startRequests(permit: HeldLease, now: number): void {
    if (permit.turn === 'any') {
      while (this.running < permit.slots && this.queue.size > 0) this.start(this.queue.shift(), false, false)
    } else if (permit.turn === 'ours') {
      const [early] = permit.savedTurns >= 1 ? this.bursting : []
      const isDue = now >= permit.startAt
      const next = isDue ? this.queue.shift() : early
      if (next === undefined) return
      permit.turn = 'theirs'
      this.start(next, true, !isDue)
    }
  }

  private start(matched: QueueEntry | undefined, holdsTurn: boolean, fromSaved: boolean): void {
    if (matched !== undefined) this.finishWaiting(matched, this.newTurn(holdsTurn, fromSaved))
  }

  private newTurn(holdsTurn: boolean, fromSaved: boolean): SendPermit {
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
        this.sent = { at: performance.now(), fromSaved }
        endTurn()
        if (holdsTurn) this.advance()
      },
      release: () => {
        if (stage === 'released') return
        if (stage === 'started') endTurn()
        stage = 'released'
        this.running--
        this.reportDue ||= this.permit?.reportsFinishes ?? true
        // With nobody waiting and nothing to report, the heartbeat that is already set is all that is needed.
        if (this.reportDue || this.queue.size > 0) this.advance()
      },
    }
  }

  /** Tells those who cannot start in time as soon as that is known. */
  private refuseLate(permit: HeldLease, openAt: number, now: number): void {
    for (const matched of this.byArrival) {
      const startAt = matched.mayBurst && permit.savedTurns >= 1 ? openAt : Math.max(openAt, permit.startAt)
      if (matched.deadline > startAt && openAt - now <= LONGEST_QUEUED_HOLD_MS) return
      this.finishWaiting(matched, { retryAfterMs: startAt - now })
      if (this.queue.size === 0 && permit.turn !== 'any') this.lineChanged()
    }
  }

  private expectedWaitMs(matched: QueueEntry, now: number): number {
    const { gapMs, burst } = this.site.pace()
    const holdMs = this.site.holdMs()
    const permit = this.permit !== undefined && now < this.permit.validUntil ? this.permit : undefined
    if (gapMs === 0) return holdMs
    if (matched.mayBurst && this.bursting.size + 1 <= (permit?.savedTurns ?? burst)) return holdMs
    const here = this.queue.ahead(matched.owner)
    const elsewhere = permit?.othersWaiting.reduce((sum, waiting) => sum + Math.min(waiting, here + 1), 0) ?? 0
    const untilFirstMs = this.midTurn || this.sent !== undefined ? gapMs : (permit?.startAt ?? now) - now
    return Math.max(holdMs, untilFirstMs) + (here + elsewhere) * gapMs
  }

  private finishWaiting(matched: QueueEntry, result: SendPermit | NoPermit): void {
    this.queue.delete(matched)
    this.byArrival.delete(matched)
    this.bursting.delete(matched)
    matched.resolve(result)
  }

  private async report(askedAt: number): Promise<void> {
    const pace = this.site.pace()
    const sent = this.sent
    const leaving = !this.isBusy
    const turnEnded = this.turnEnded
    this.reportDue = false
    this.turnEnded = false
    this.reportedAt = askedAt
    try {
      const permit = await this.site.report({
        pace,
        running: this.running,
        waiting: this.queue.size,
        midTurn: this.midTurn,
        turnEnded,
        sent: sent && { agoMs: askedAt - sent.at, fromSaved: sent.fromSaved },
        leaving,
      })
      if (this.sent === sent) this.sent = undefined
      const validUntil = askedAt + permit.validForMs - LEASE_MARGIN_MS
      this.permit = leaving ? undefined : { pace, startAt: performance.now() + permit.startInMs, validUntil, ...permit }
    } catch (fault) {
      this.site.logFault(fault)
      this.permit = undefined
      this.reporting = undefined
      for (const matched of this.byArrival) this.finishWaiting(matched, { fault })
      if (this.isBusy) this.wakeAt(performance.now() + HEARTBEAT_MS, performance.now())
      return
    }
    this.reporting = undefined
    this.advance()
  }

  /** An earlier timer is left to run: waking too soon is harmless, and a busy lane then sets few timers. */
  private wakeAt(at: number, now: number): void {
    if (this.timer !== undefined && this.timerAt <= at) return
    clearTimeout(this.timer)
    this.timerAt = at
    this.timer = setTimeout(
      () => {
        this.timer = undefined
        this.advance()
      },
      Math.ceil(at - now),
    ).unref()
  }
}
