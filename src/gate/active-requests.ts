import type { Logger } from 'pino'
import { Cancellation, withTimeout } from '../async/cancellation.js'
import { IndexedSet } from '../async/indexed-set.js'
import { type Grant, whyEnded } from '../grants/grant.js'
import type { Refusal } from '../grants/refusal.js'
import { refusalForFault } from '../store/faults.js'
import { type Rows, type Store, StoreUnavailable } from '../store/store.js'
import { GRANTS } from '../store/tables.js'
import type { Lineage } from './lineage.js'

/** How often the grants of open requests are checked. It is well within the second in which a request must be cut. */
const SWEEP_MS = 250

/** One period in which the store is silent, and the bytes of every request are held back. */
class Pause {
  readonly startedAt = performance.now()
  /** Counts the reports of silence. A check of the grants that began before the latest one may be out of date. */
  silences = 0
  /** Whether the store has answered again, and the grants are being read. */
  isChecking = false
  /** How many requests were aborted during the pause because their grants had ended. */
  aborted = 0
  end: () => void = () => undefined
  readonly ended = new Promise<void>((resolve) => {
    this.end = resolve
  })
}

/**
 * A request from the moment it enters the gate until it leaves. It is running, paused or aborted. It can go back and
 * forth between running and paused, and an abort is final.
 */
export class ActiveRequest {
  /** `IndexedSet` keeps this member's position here. */
  indexInSet = 0
  /** Why the gate aborted the request. A client that leaves does not set this. */
  abortedBy: Refusal | undefined
  /** While this is set, no byte may pass. It resolves with true on resuming, or with false if the request ends first. */
  paused: Promise<boolean> | undefined
  /** What an abort must stop, once the request is being forwarded. */
  forwarding: { abort(why: Refusal): void } | undefined
  private endPause: ((resumed: boolean) => void) | undefined

  constructor(
    readonly grant: Lineage,
    private readonly cancellation: Cancellation<Refusal>,
    /** A request that is only observed is never paused. */
    private readonly isObserved = false,
  ) {}

  pause(): void {
    if (this.isObserved || this.abortedBy !== undefined) return
    this.paused ??= new Promise((resolve) => {
      this.endPause = resolve
    })
  }

  resume(): void {
    if (this.abortedBy !== undefined) return
    this.paused = undefined
    this.endPause?.(true)
  }

  /** Tells whatever waits for the end of a pause that its bytes will never pass. */
  discardPausedBytes(): void {
    this.endPause?.(false)
  }

  abort(why: Refusal): void {
    if (this.abortedBy !== undefined) return
    this.abortedBy = why
    this.discardPausedBytes()
    this.forwarding?.abort(why)
    this.cancellation.cancel(why)
  }
}

/**
 * The requests that are in the gate on this node. This class aborts those whose grant has ended, which it learns from
 * the store's announcements and from a regular sweep. While the store cannot say which grants have ended, it pauses
 * them all. It is in one of these states:
 *
 * - Running: there is no `currentPause`. `pause` leads to paused.
 * - Paused: no byte passes. `resume` leads to checking, and `cutOff` aborts everything and leads back to running.
 * - Checking: every grant is being read afresh. That leads to running, or back to paused if the store falls silent.
 */
export class ActiveRequests {
  private readonly requests = new IndexedSet<ActiveRequest>()
  /** Open streams that draw nothing but must end with their grant. A shutdown does not wait for them. */
  private readonly uncharged = new IndexedSet<ActiveRequest>()
  private readonly timer = setInterval(() => this.sweep(), SWEEP_MS).unref()
  private readonly unwatch: () => void
  private isSweepQueued = false
  private onDrained: (() => void) | undefined
  private currentPause: Pause | undefined
  /** Whether the loss of the store has been logged since the store last answered. */
  private isCutOff = false

  constructor(
    private readonly store: Store,
    private readonly log: Logger,
  ) {
    this.unwatch = store.watch((key) => {
      if (GRANTS.idOf(key) === undefined || this.isSweepQueued) return
      this.isSweepQueued = true
      queueMicrotask(() => this.sweep())
    })
  }

  get size(): number {
    return this.requests.size
  }

  /** An uncharged stream may pass no byte until this resolves. By then it has been aborted, if its grant has ended. */
  get paused(): Promise<void> | undefined {
    return this.currentPause?.ended
  }

  enter(grant: Lineage, cancellation: Cancellation<Refusal>, isObserved?: boolean): ActiveRequest {
    const active = this.requests.add(new ActiveRequest(grant, cancellation, isObserved))
    if (this.currentPause !== undefined) active.pause()
    return active
  }

  leave(active: ActiveRequest): void {
    this.requests.delete(active)
    active.discardPausedBytes()
    if (this.requests.size === 0) this.onDrained?.()
  }

  /** Calls `abort` when the grant ends or the gateway stops. The function that is returned stops the watch. */
  onGrantEnd(grant: Lineage, abort: (why: Refusal) => void): () => void {
    const active = this.uncharged.add(new ActiveRequest(grant, new Cancellation()))
    active.forwarding = { abort }
    return () => this.uncharged.delete(active)
  }

  abortAll(why: Refusal): void {
    for (const active of this.all()) active.abort(why)
  }

  /** Holds back every request's bytes, because the store is silent and a revocation could be missed. */
  pause(): void {
    if (this.currentPause === undefined) {
      this.currentPause = new Pause()
      for (const active of this.requests.all()) active.pause()
      this.log.warn({ open: this.all().length }, 'the store is silent, so open streams are paused')
    }
    this.currentPause.silences++
  }

  /** Ends a pause, now that the store answers. Every grant and its ancestors are read afresh before any byte passes. */
  async resume(): Promise<void> {
    this.isCutOff = false
    const pause = this.currentPause
    if (pause === undefined || pause.isChecking) return
    const { silences } = pause
    pause.isChecking = true
    const checked = await Promise.all([...this.byGrant()].map(([grant, requests]) => this.recheck(grant, requests)))
    pause.isChecking = false
    const isOutdated = pause !== this.currentPause || pause.silences !== silences
    // The store calls `resume` again for as long as it answers, and `cutOff` if it does not.
    if (isOutdated || checked.includes(false)) return
    const resumed = this.all().filter(({ abortedBy }) => abortedBy === undefined).length
    const paused_ms = Math.round(performance.now() - pause.startedAt)
    this.log.info({ resumed, cut: pause.aborted, paused_ms }, 'the store answers again, so open streams are resumed')
    this.endPause()
  }

  /** Aborts everything, because the store is lost, or was away so long that other nodes may have settled our draws. */
  cutOff(why: Refusal): void {
    if (!this.isCutOff) {
      this.log.error({ open: this.all().length }, 'the store is out of reach, so open streams are cut')
    }
    this.isCutOff = true
    this.abortAll(why)
    this.endPause()
  }

  /** Resolves when no request is left, or after `timeoutMs`. */
  async drain(timeoutMs: number): Promise<void> {
    if (this.requests.size === 0) return
    const drained = new Promise<void>((resolve) => {
      this.onDrained = resolve
    })
    await withTimeout(timeoutMs, drained)
  }

  close(): void {
    clearInterval(this.timer)
    this.unwatch()
  }

  private isOpen(active: ActiveRequest): boolean {
    return this.requests.has(active) || this.uncharged.has(active)
  }

  private all(): ActiveRequest[] {
    return [...this.requests.all(), ...this.uncharged.all()]
  }

  /** Reads a grant afresh, and aborts its requests if it has ended. The result is false if the store did not answer. */
  private async recheck({ keys }: Lineage, requests: ActiveRequest[]): Promise<boolean> {
    const grantsIn = (rows: Rows): Grant[] => keys.flatMap((key) => rows.get(key) ?? [])
    try {
      const why = await this.store.view(keys, (rows) => whyEnded(grantsIn(rows), rows.now))
      if (why !== undefined) this.abortOpen(requests, why)
      return true
    } catch (error) {
      this.abortAfterFault(requests, error)
      return !(error instanceof StoreUnavailable)
    }
  }

  private endPause(): void {
    for (const active of this.requests.all()) active.resume()
    this.currentPause?.end()
    this.currentPause = undefined
  }

  /** Aborts the requests of ended grants. Unlike a timer for each end time, a sweep suits any `ttl` and any change to it. */
  private sweep(): void {
    this.isSweepQueued = false
    // Reads would only pile up while the store is silent, and every grant is checked once it answers.
    if (this.currentPause?.isChecking === false) return
    for (const [grant, requests] of this.byGrant()) {
      this.abortIfEnded(grant, requests).catch((error) => this.abortAfterFault(requests, error))
    }
  }

  private byGrant(): Map<Lineage, ActiveRequest[]> {
    const byGrant = new Map<Lineage, ActiveRequest[]>()
    for (const active of this.all()) {
      const others = byGrant.get(active.grant)
      if (others === undefined) byGrant.set(active.grant, [active])
      else others.push(active)
    }
    return byGrant
  }

  /** A grant that cannot be read may have been revoked. During an outage, the store decides when requests must stop. */
  private abortAfterFault(requests: ActiveRequest[], error: unknown): void {
    if (error instanceof StoreUnavailable) return
    for (const active of requests) {
      if (this.isOpen(active) && active.abortedBy === undefined) active.abort(refusalForFault(error, this.log))
    }
  }

  /** Unlike `recheck`, this may read cached rows, which the store's announcements keep current. */
  private async abortIfEnded(lineage: Lineage, requests: ActiveRequest[]): Promise<void> {
    const rows = await Promise.all(lineage.keys.map((key) => this.store.peek(key)))
    const grants = rows.filter((grant) => grant !== undefined)
    const why = whyEnded(grants, this.store.now())
    if (why !== undefined) this.abortOpen(requests, why)
  }

  /** Aborts those of the requests that have not left meanwhile. */
  private abortOpen(requests: ActiveRequest[], why: Refusal): void {
    const open = requests.filter((active) => this.isOpen(active))
    if (this.currentPause !== undefined) this.currentPause.aborted += open.length
    for (const active of open) active.abort(why)
  }
}
