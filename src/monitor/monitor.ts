import type { Team } from '../auth/team.js'
import type { GateObserver } from '../gate/forwarder.js'
import type { Lineage } from '../gate/lineage.js'
import type { ServicesWith } from '../gate/open.js'
import type { Operation } from '../grants/operation.js'
import type { Code, Refusal } from '../grants/refusal.js'
import type { Entry } from '../ledger/entry.js'
import { addCharge, chargeOf } from '../ledger/spend/sums.js'
import { DoorCounters, ProfileCounters } from './counters.js'
import { LedgerExporter } from './export/exporter.js'
import { otlpSink, stdoutSink } from './export/sinks.js'
import { Overload } from './overload.js'
import { readTimeline, type Timeline } from './stats/activity.js'
import { addSpend, byDoor, type TimeRange } from './stats/breakdown.js'
import { ObservedRefusals } from './stats/observed.js'
import { TrafficStats } from './stats/traffic-stats.js'
import { Verifier } from './verifier.js'

/** How often the traffic statistics are saved, and so how far the charts of other nodes lag. A round guess. */
const SAVE_EVERY_MS = 2000

/** Watches a running node: the statistics behind the charts, the counters behind the metrics, and its load. */
export class Monitor implements GateObserver {
  readonly counters = byDoor(() => new DoorCounters())
  readonly profiles = new Map<string, ProfileCounters>()
  /** The refusals that sites in observe mode would have made, by code. */
  readonly observed = new Map<Code, number>()
  readonly trafficStats: TrafficStats
  readonly observedRefusals: ObservedRefusals
  readonly overload: Overload
  readonly verifier: Verifier
  readonly exporters: LedgerExporter[]
  private readonly timer = setInterval(() => this.save(), SAVE_EVERY_MS).unref()

  constructor(readonly services: ServicesWith<'storage' | 'activeRequests' | 'approvals'>) {
    const retentionMs = (): number | undefined => services.config.value.ledger.archive_after
    this.trafficStats = new TrafficStats(services.store, services.log, retentionMs)
    this.observedRefusals = new ObservedRefusals(services.store, services.log, retentionMs)
    this.overload = new Overload(services)
    this.verifier = new Verifier(services.storage, services.log)
    this.exporters = [
      new LedgerExporter('stdout', stdoutSink, services),
      new LedgerExporter('otlp', (config) => otlpSink(config, services.httpClient), services),
    ]
  }

  async start(): Promise<void> {
    for (const exporter of this.exporters) await exporter.start()
  }

  overloaded(): Refusal | undefined {
    return this.overload.refusal()
  }

  drawn(draw: Entry, profile: string): void {
    const { door = 'tools', class: kind = 'read' } = draw
    this.counters[door].allowed[kind]++
    this.countersOf(profile).draws++
    this.trafficStats.shareOf(door, draw, profile).allowed++
  }

  /** Spend is counted at the settle and not at the draw, since a request that was never sent gets it back. */
  settled(draw: Entry, settle: Entry, profile: string): void {
    const { door = 'tools' } = draw
    this.counters[door].settle(settle)
    const charge = chargeOf(draw, settle)
    if (charge === undefined) return
    if (door === 'models') addCharge(this.countersOf(profile).models, charge)
    for (const unit in charge.spend) {
      const amount = charge.spend[unit]
      if (typeof amount !== 'string') continue
      addSpend(this.counters[door], unit, amount)
      addSpend(this.countersOf(profile), unit, amount)
      addSpend(this.trafficStats.shareOf(door, draw, profile), unit, amount)
    }
  }

  /** A request that a site only observes passes all the same, so the charts count it as allowed. */
  refused(grant: Lineage | undefined, { door, observed }: Pick<Operation, 'door' | 'observed'>, code: Code): void {
    const codes = observed ? this.observed : this.counters[door].refused
    codes.set(code, (codes.get(code) ?? 0) + 1)
    const { id, agent, task, workload, profile } = grant ?? {}
    if (profile !== undefined && !observed) this.countersOf(profile).refusals++
    this.trafficStats.shareOf(door, { grant: id, agent, task, workload }, profile)[observed ? 'allowed' : 'refused']++
  }

  wouldRefuse(entry: Entry): void {
    this.observedRefusals.count(entry)
  }

  countersOf(profile: string): ProfileCounters {
    let counters = this.profiles.get(profile)
    if (counters === undefined) {
      counters = new ProfileCounters()
      this.profiles.set(profile, counters)
    }
    return counters
  }

  /** A team's traffic on all nodes. This node's own is saved first, so that it is up to date. */
  async timeline(range: TimeRange, team: Team): Promise<Timeline> {
    const { store } = this.services
    await Promise.all([this.trafficStats.save(), store.flush()])
    return readTimeline(store, range, team)
  }

  async close(): Promise<void> {
    clearInterval(this.timer)
    this.overload.close()
    await Promise.all([this.save(), ...this.exporters.map((exporter) => exporter.close())])
  }

  private async save(): Promise<void> {
    await Promise.all([this.trafficStats.save(), this.observedRefusals.save()])
  }
}
