// Prometheus metrics. Every label comes from a fixed list or from the config, except for `model`, whose values are
// bounded.

import { collectDefaultMetrics, type Metric, type MetricValueWithName, Registry } from 'prom-client'
import type { Team } from '../auth/team.js'
import type { Door } from '../grants/operation.js'
import { CATALOGUE } from '../grants/refusal.js'
import { HOST_BACKOFFS } from '../hosts/state.js'
import type { SpendSums } from '../ledger/spend/sums.js'
import { logFault } from '../store/faults.js'
import type { Store } from '../store/store.js'
import { type DoorCounters, DURATION_BOUNDS_MS, type ProfileCounters } from './counters.js'
import type { Fleet } from './fleet.js'
import type { Monitor } from './monitor.js'
import { type PoolPace, poolPaces } from './pool-pace.js'
import { DOORS } from './stats/breakdown.js'

type MetricSample = Partial<MetricValueWithName<string>> & { value: number }

type SampleReader = () => MetricSample[] | Promise<MetricSample[]>

type Register = (type: string, name: string, help: string, read: SampleReader) => void

const DURATION = 'metegate_request_duration_seconds'

/** What `/metrics` serves. Each metric reads its value when it is scraped. */
export class Metrics {
  readonly contentType = Registry.PROMETHEUS_CONTENT_TYPE
  private readonly ofGateway: Registry

  constructor(
    private readonly monitor: Monitor,
    fleet: Fleet,
  ) {
    this.ofGateway = gatewayMetrics(monitor, fleet)
  }

  /** The metrics of the gateway, and those of the profiles that the reader's team has. */
  async text(reader: Promise<Team | undefined>): Promise<string> {
    const withheld =
      "# Spend and the metegate_profile_ metrics need an auditor's token, because some roles are limited to profiles.\n"
    const ofProfiles = reader.then((team) => (team ? profileMetrics(this.monitor, team).metrics() : withheld))
    // Both may wait for a store that does not answer, and one such wait must fit a scrape's timeout.
    return (await Promise.all([this.ofGateway.metrics(), ofProfiles])).join('\n')
  }
}

/** Returns the function that adds a metric to a registry. */
function registrar(registry: Registry, { services: { log } }: Monitor): Register {
  return (type, name, help, read) => {
    const get = async (): Promise<object> => {
      // A metric that the store cannot give is left out, since an outage is when the others are needed most.
      const values = await Promise.resolve(read()).catch((error) =>
        logFault(log, error, `the metric ${name} was not read`),
      )
      return { name, help, type, values: values ?? [] }
    }
    // A registry needs only `name` and `get` of a metric, and the library's own classes cannot be given their counts.
    registry.registerMetric({ name, get } as unknown as Metric)
  }
}

function profileMetrics(monitor: Monitor, team: Team): Registry {
  const registry = new Registry()
  const register = registrar(registry, monitor)
  // A profile that has left the config keeps its series, since its grants may still be in use.
  const profiles = new Set([...monitor.services.config.value.profiles.keys(), ...monitor.profiles.keys()])
  const perProfile = (name: string, help: string, read: (counters: ProfileCounters) => MetricSample[]): void => {
    const samplesOf = (profile: string): MetricSample[] =>
      read(monitor.countersOf(profile)).map((sample) => ({ ...sample, labels: { profile, ...sample.labels } }))
    register('counter', name, help, () => [...profiles].filter((profile) => team.has(profile)).flatMap(samplesOf))
  }
  // A team could subtract its own spend from the total, and so learn what the others spend.
  if (!team.isLimited) {
    register('counter', 'metegate_spend_total', 'Spend of requests that were sent.', () =>
      DOORS.flatMap((door) =>
        labelled('unit', monitor.counters[door].spend ?? {}).map((sample) => ({
          ...sample,
          labels: { door, ...sample.labels },
        })),
      ),
    )
  }
  perProfile('metegate_profile_draws_total', 'Requests admitted.', ({ draws }) => [{ value: draws }])
  perProfile('metegate_profile_refusals_total', 'Requests refused.', ({ refusals }) => [{ value: refusals }])
  perProfile('metegate_profile_spend_total', 'Spend of requests that were sent.', ({ spend = {} }) =>
    labelled('unit', spend),
  )

  const perModel = (name: string, help: string, read: (sums: SpendSums) => MetricSample[]): void =>
    perProfile(name, help, ({ models }) =>
      Object.entries(models).flatMap(([model, sums]) =>
        read(sums).map((sample) => ({ ...sample, labels: { model, ...sample.labels } })),
      ),
    )
  perModel('metegate_profile_model_calls_total', 'Model calls that were sent.', ({ calls }) => [{ value: calls }])
  perModel('metegate_profile_model_usd_total', 'What they cost.', ({ spend }) => [{ value: Number(spend.usd ?? 0) }])
  perModel('metegate_profile_model_tokens_total', 'Tokens that providers reported.', ({ tokens }) =>
    labelled('kind', tokens),
  )

  let pools: Promise<PoolPace[]> | undefined
  const perPool = (name: string, help: string, figure: 'limit' | 'spent' | 'held'): void =>
    register('gauge', name, help, async () => {
      pools ??= poolPaces(monitor.services, team)
      return (await pools).map(({ profile, unit, ...pace }) => ({
        labels: { profile, unit },
        value: Number(pace[figure]),
      }))
    })
  perPool('metegate_profile_pool_limit', "The pool's limit for one window.", 'limit')
  perPool('metegate_profile_pool_spent', 'What all nodes have spent of it in this window.', 'spent')
  perPool('metegate_profile_pool_held', 'What running calls have reserved of it besides.', 'held')
  return registry
}

function gatewayMetrics(monitor: Monitor, fleet: Fleet): Registry {
  const { services, counters, overload, verifier, exporters } = monitor
  const { store, activeRequests, approvals } = services
  const registry = new Registry()
  collectDefaultMetrics({ register: registry, eventLoopMonitoringPrecision: 100 })

  const register = registrar(registry, monitor)
  const gauge = (name: string, help: string, read: () => number | Promise<number>): void =>
    register('gauge', name, help, async () => [{ value: await read() }])
  const perDoor = (
    type: string,
    name: string,
    help: string,
    read: (counters: DoorCounters) => MetricSample[],
  ): void => {
    const samplesOf = (door: Door): MetricSample[] =>
      read(counters[door]).map((sample) => ({ ...sample, labels: { door, ...sample.labels } }))
    register(type, name, help, () => DOORS.flatMap(samplesOf))
  }

  perDoor('counter', 'metegate_draws_total', 'Requests admitted.', ({ allowed }) => labelled('class', allowed))
  perDoor('counter', 'metegate_refusals_total', 'Requests refused.', ({ refused }) => {
    // A series that starts at zero lets `increase` see its first event.
    const zeros = Object.keys(CATALOGUE).map((code) => [code, 0])
    return labelled('code', Object.fromEntries([...zeros, ...refused]))
  })
  perDoor('counter', 'metegate_settles_total', 'Admitted requests that have ended.', ({ settled }) =>
    labelled('outcome', settled),
  )
  perDoor('counter', 'metegate_bytes_total', 'Body bytes, both ways.', ({ bytes }) => [{ value: bytes }])
  perDoor('histogram', DURATION, 'From the draw to the end of the reply.', histogram)

  register('counter', 'metegate_observed_total', 'Requests that a site in observe mode would have refused.', () =>
    labelled('code', Object.fromEntries(monitor.observed)),
  )
  register('counter', 'metegate_cache_requests_total', 'Egress replies, by where they came from.', () =>
    labelled('result', counters.egress.cache),
  )
  register('gauge', 'metegate_hosts_closed', 'Hosts that stay closed until a person clears them.', async () =>
    labelled('cause', await closedHosts(store)),
  )
  register('gauge', 'metegate_config_info', 'The config that this node has in force.', () => [
    { labels: { config: fleet.own.config, policy: fleet.own.policy }, value: 1 },
  ])
  gauge('metegate_config_reload_ok', "0 if this node's last reload failed.", () => Number(!fleet.own.problem))
  gauge('metegate_in_flight', 'Requests in the gate.', () => activeRequests.size)
  gauge('metegate_connections', 'Open connections of agents.', () => overload.connections)
  register('counter', 'metegate_connections_dropped_total', 'Connections past the limit.', () => [
    { value: overload.dropped },
  ])
  gauge('metegate_store_healthy', '1 while draws can be committed.', () => Number(store.healthy))
  gauge('metegate_approvals_pending', 'Approvals that wait for a decision.', async () => {
    return (await approvals.pending()).length
  })
  register('gauge', 'metegate_stream_lag_seconds', 'The age of the oldest entry not yet streamed.', () =>
    exporters.map(({ name, lagMs }) => ({ labels: { sink: name }, value: lagMs / 1000 })),
  )
  register('gauge', 'metegate_ledger_verified', '1 if the last verification passed.', async () => {
    const last = await verifier.last()
    return last === undefined ? [] : [{ value: Number(last.ok) }]
  })
  gauge('metegate_ledger_verified_timestamp_seconds', 'When the last verification ended.', async () => {
    const last = await verifier.last()
    return last === undefined ? 0 : Date.parse(last.at) / 1000
  })
  return registry
}

async function closedHosts(store: Store): Promise<Record<string, number>> {
  const counts = { operator: 0, challenge: 0, refusals: 0 }
  const mayBeClosed = (json: string): boolean => json.includes('"closure"')
  for await (const [, { closure }] of store.reader.rows(HOST_BACKOFFS, 'forward', undefined, mayBeClosed)) {
    if (closure !== undefined) counts[closure.cause]++
  }
  return counts
}

function labelled(label: string, values: Record<string, number | string>): MetricSample[] {
  return Object.entries(values).map(([name, value]) => ({ labels: { [label]: name }, value: Number(value) }))
}

function histogram({ durations, totalMs }: DoorCounters): MetricSample[] {
  let count = 0
  const buckets = DURATION_BOUNDS_MS.map((bound, index): MetricSample => {
    count += durations[index] ?? 0
    const le = bound === Infinity ? '+Inf' : String(bound / 1000)
    return { metricName: `${DURATION}_bucket`, labels: { le }, value: count }
  })
  return [
    ...buckets,
    { metricName: `${DURATION}_sum`, value: totalMs / 1000 },
    { metricName: `${DURATION}_count`, value: count },
  ]
}
