import type { Logger } from 'pino'
import { whyEnded } from '../grants/grant.js'
import type { Refusal } from '../grants/refusal.js'
import { GRANTS } from '../store/kinds.js'
import type { Store } from '../store/store.js'
import { StoreUnavailable } from '../store/store.js'
import type { Lineage } from './callers.js'
import { refusalForFault } from './callers.js'
import type { Passage } from './passage.js'
import { Roster } from './roster.js'

const SWEEP_MS = 250

/** A request from the moment it enters the gate until it leaves. */
export class Flight {
  place = 0
  cutBy: Refusal | undefined
  private interrupt: ((why: Refusal) => void) | undefined

  constructor(
    readonly grant: Lineage,
    private readonly passage: Pick<Passage, 'cut'>,
  ) {}

  cut(why: Refusal): void {
    if (this.cutBy !== undefined) return
    this.cutBy = why
    this.interrupt?.(why)
    this.passage.cut(why)
  }

  /** Waits for something, unless the flight is cut first. */
  until<T>(event: Promise<T>): Promise<T | Refusal> {
    return new Promise((resolve, reject) => {
      if (this.cutBy !== undefined) resolve(this.cutBy)
      this.interrupt = resolve
      event.then(resolve, reject)
    })
  }
}

/** All that is in the gate on this node. It cuts what belongs to a grant that has ended. */
export class Traffic {
  private readonly flights = new Roster<Flight>()
  /** Flights of which nothing is charged, and which a shutdown does not wait for. */
  private readonly escorted = new Roster<Flight>()
  private readonly timer = setInterval(() => this.sweep(), SWEEP_MS).unref()
  private readonly unwatch: () => void
  private sweepDue = false
  private emptied: (() => void) | undefined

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

  enter(grant: Lineage, passage: Passage): Flight {
    return this.flights.add(new Flight(grant, passage))
  }

  leave(flight: Flight): void {
    this.flights.delete(flight)
    if (this.flights.size === 0) this.emptied?.()
  }

  /** Has `cut` called when the grant ends or the gateway stops, until the function returned is called. */
  escort(grant: Lineage, cut: (why: Refusal) => void): () => void {
    const flight = this.escorted.add(new Flight(grant, { cut }))
    return () => this.escorted.delete(flight)
  }

  cutAll(why: Refusal): void {
    for (const flight of [...this.flights.all(), ...this.escorted.all()]) flight.cut(why)
  }

  /** Resolves when no request is left, or after `timeoutMs`. */
  async empty(timeoutMs: number): Promise<void> {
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

  /** Looking at the clock often, rather than setting a timer for each end time, suits any `ttl` and any change to it. */
  private sweep(): void {
    this.sweepDue = false
    const byGrant = new Map<Lineage, Flight[]>()
    for (const flight of [...this.flights.all(), ...this.escorted.all()]) {
      const others = byGrant.get(flight.grant)
      if (others === undefined) byGrant.set(flight.grant, [flight])
      else others.push(flight)
    }
    for (const [grant, flights] of byGrant) {
      this.cutIfEnded(grant, flights).catch((error) => this.cutAfterFault(flights, error))
    }
  }

  /** A grant that cannot be read may have been revoked. During an outage, the store decides when requests must stop. */
  private cutAfterFault(flights: Flight[], error: unknown): void {
    if (error instanceof StoreUnavailable) return
    for (const flight of flights) {
      const isOpen = this.flights.has(flight) || this.escorted.has(flight)
      if (isOpen && flight.cutBy === undefined) flight.cut(refusalForFault(error, this.log))
    }
  }

  private async cutIfEnded(lineage: Lineage, flights: Flight[]): Promise<void> {
    const grants = await Promise.all(lineage.keys.map((key) => this.store.peek(key)))
    const why = whyEnded(
      grants.filter((grant) => grant !== undefined),
      this.store.now(),
    )
    if (why === undefined) return
    for (const flight of flights) if (this.flights.has(flight) || this.escorted.has(flight)) flight.cut(why)
  }
}
