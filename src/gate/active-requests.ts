import type { Logger } from 'pino'
import { Cancellation } from '../async/cancellation.js'
import { IndexedSet } from '../async/indexed-set.js'
import { type Grant, whyEnded } from '../grants/grant.js'
import type { Refusal } from '../grants/refusal.js'
import { type Rows, type Store, StoreUnavailable } from '../store/store.js'
import { GRANTS } from '../store/tables.js'
import { refusalForFault } from './authenticate.js'
import type { PreparedRequest } from './forwarder.js'
import type { Lineage } from './lineage.js'

const SWEEP_MS = 250

/** Holds back the bytes of every flight while the store is silent. */
class Pause {
  readonly startedAt = performance.now()
  /** Counts the reports of silence. A check of the grants that began before the latest one may be out of date. */
  silences = 0
  isChecking = false
  /** How many flights were cut during it because their grants had ended. */
  cut = 0
  end: () => void = () => undefined
  readonly ended = new Promise<void>((resolve) => {
    this.end = resolve
  })
}

/** A request from the moment it enters the gate until it leaves. */
export class ActiveRequest {
  place = 0
  abortedBy: Refusal | undefined
  /** While this is set, no byte may pass. It gives true when they may again, or false once the flight has been cut. */
  paused: Promise<boolean> | undefined
  /** What an abort must stop, once the request is being forwarded. */
  forwarding: Pick<PreparedRequest, 'abort'> | undefined
  private endPause: ((resumed: boolean) => void) | undefined

  constructor(
    readonly grant: Lineage,
    private readonly cancellation: Cancellation<Refusal>,
    /** What is only observed is never held up. */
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
  dropHeld(): void {
    this.endPause?.(false)
  }

  abort(why: Refusal): void {
    if (this.abortedBy !== undefined) return
    this.abortedBy = why
    this.dropHeld()
    this.forwarding?.abort(why)
    this.cancellation.cancel(why)
  }
}

/**
 * All that is in the gate on this node. It cuts what belongs to a grant that has ended, and pauses everything while
 * the store cannot say which grants have.
 */
export class ActiveRequests {
  private readonly flights = new IndexedSet<ActiveRequest>()
  /** Flights of which nothing is charged, and which a shutdown does not wait for. */
  private readonly escorted = new IndexedSet<ActiveRequest>()
  private readonly timer = setInterval(() => this.sweep(), SWEEP_MS).unref()
  private readonly unwatch: () => void
  private sweepDue = false
  private emptied: (() => void) | undefined
  private currentPause: Pause | undefined
  private isCutOff = false

  constructor(
    private readonly store: Store,
    private readonly log: Logger,
  ) {
    this.unwatch = store.watch((key) => {
      if (GRANTS.idOf(key) === undefined || this.sweepDue) return
      this.sweepDue = true
      queueMicrotask(() => this.sweep())
    })
  }

  get size(): number {
    return this.flights.size
  }

  /** For what is escorted: it may pass no byte until this resolves, by when it has been cut if it must be. */
  get paused(): Promise<void> | undefined {
    return this.currentPause?.ended
  }

  enter(grant: Lineage, cancellation: Cancellation<Refusal>, isObserved?: boolean): ActiveRequest {
    const active = this.flights.add(new ActiveRequest(grant, cancellation, isObserved))
    if (this.currentPause !== undefined) active.pause()
    return active
  }

  leave(active: ActiveRequest): void {
    this.flights.delete(active)
    active.dropHeld()
    if (this.flights.size === 0) this.emptied?.()
  }

  /** Has `cut` called when the grant ends or the gateway stops, until the function returned is called. */
  onGrantEnd(grant: Lineage, cut: (why: Refusal) => void): () => void {
    const active = this.escorted.add(new ActiveRequest(grant, new Cancellation()))
    active.forwarding = { abort: cut }
    return () => this.escorted.delete(active)
  }

  abortAll(why: Refusal): void {
    for (const active of this.all()) active.abort(why)
  }

  /** The store is silent, so a revocation could be missed. */
  pause(): void {
    if (this.currentPause === undefined) {
      this.currentPause = new Pause()
      for (const active of this.flights.all()) active.pause()
      this.log.warn({ open: this.all().length }, 'the store is silent, so open streams are paused')
    }
    this.currentPause.silences++
  }

  /** The store answers. Every grant and its ancestors are read afresh before any byte passes again. */
  async resume(): Promise<void> {
    this.isCutOff = false
    const pause = this.currentPause
    if (pause === undefined || pause.isChecking) return
    const { silences } = pause
    pause.isChecking = true
    const checked = await Promise.all([...this.byGrant()].map(([grant, flights]) => this.recheck(grant, flights)))
    pause.isChecking = false
    // The store calls again for as long as it answers, and cuts everything if it does not.
    if (checked.includes(false) || pause !== this.currentPause || pause.silences !== silences) return
    const resumed = this.all().filter(({ abortedBy: cutBy }) => cutBy === undefined).length
    const paused_ms = Math.round(performance.now() - pause.startedAt)
    this.log.info({ resumed, cut: pause.cut, paused_ms }, 'the store answers again, so open streams are resumed')
    this.endPause()
  }

  /** The store is lost, or has been away for so long that other nodes may have settled this node's draws. */
  cutOff(why: Refusal): void {
    if (!this.isCutOff)
      this.log.error({ open: this.all().length }, 'the store is out of reach, so open streams are cut')
    this.isCutOff = true
    this.abortAll(why)
    this.endPause()
  }

  /** Resolves when no request is left, or after `timeoutMs`. */
  async drain(timeoutMs: number): Promise<void> {
    if (this.flights.size === 0) return
    let timer: NodeJS.Timeout | undefined
    await new Promise<void>((resolve) => {
      this.emptied = resolve
      timer = setTimeout(resolve, timeoutMs)
    })
    clearTimeout(timer)
  }

  close(): void {
    clearInterval(this.timer)
    this.unwatch()
  }

  private all(): ActiveRequest[] {
    return [...this.flights.all(), ...this.escorted.all()]
  }

  /** Cuts the flights if current rows say that their grant has ended. False if the store did not answer. */
  private async recheck({ keys }: Lineage, flights: ActiveRequest[]): Promise<boolean> {
    const grantsIn = (rows: Rows): Grant[] => keys.flatMap((key) => rows.get(key) ?? [])
    try {
      const why = await this.store.view(keys, (rows) => whyEnded(grantsIn(rows), rows.now))
      if (why !== undefined) this.cutOpen(flights, why)
      return true
    } catch (error) {
      this.cutAfterFault(flights, error)
      return !(error instanceof StoreUnavailable)
    }
  }

  private endPause(): void {
    for (const active of this.flights.all()) active.resume()
    this.currentPause?.end()
    this.currentPause = undefined
  }

  /** Looking at the clock often, rather than setting a timer for each end time, suits any `ttl` and any change to it. */
  private sweep(): void {
    this.sweepDue = false
    // Reads would only pile up while the store is silent, and every grant is checked once it answers.
    if (this.currentPause?.isChecking === false) return
    for (const [grant, flights] of this.byGrant()) {
      this.cutIfEnded(grant, flights).catch((error) => this.cutAfterFault(flights, error))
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
  private cutAfterFault(flights: ActiveRequest[], error: unknown): void {
    if (error instanceof StoreUnavailable) return
    for (const active of flights) {
      const isOpen = this.flights.has(active) || this.escorted.has(active)
      if (isOpen && active.abortedBy === undefined) active.abort(refusalForFault(error, this.log))
    }
  }

  private async cutIfEnded(lineage: Lineage, flights: ActiveRequest[]): Promise<void> {
    const grants = await Promise.all(lineage.keys.map((key) => this.store.peek(key)))
    const why = whyEnded(
      grants.filter((grant) => grant !== undefined),
      this.store.now(),
    )
    if (why !== undefined) this.cutOpen(flights, why)
  }

  /** Cuts those of the flights that have not left meanwhile. */
  private cutOpen(flights: ActiveRequest[], why: Refusal): void {
    const open = flights.filter((active) => this.flights.has(active) || this.escorted.has(active))
    if (this.currentPause !== undefined) this.currentPause.cut += open.length
    for (const active of open) active.abort(why)
  }
}
