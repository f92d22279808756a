import type { VNode } from 'preact'
import type { HostView } from '#metegate/hosts/admin'
import { post } from '../api.js'
import { fullTime, number, percent, roughly, span } from '../format.js'
import { useLive } from '../live.js'
import { Chart } from '../parts/chart.js'
import { Confirm } from '../parts/confirm.js'
import { Awaited, Empty, Facts, Page, Panel, Table } from '../parts/layout.js'
import { Badge, Code, Text, Time } from '../parts/text.js'
import { href } from '../place.js'
import { useMay } from '../user.js'
import { Clear, paceInWords, troubleAt } from './hosts.js'

export function HostPage({ id }: { id: string }): VNode {
  const live = useLive<HostView>(`/v1/hosts/${id}`)
  const operates = useMay()
  const host = live.data
  if (host === undefined) return <Awaited title="Host" from={live} />
  const { pace, counts, closed_urls = [] } = host
  const trouble = troubleAt(host)
  const endings = Object.entries(counts).filter(([, count]) => count > 0)
  const actions = (
    <>
      <a href={href('ledger', undefined, { host: host.host })}>Open in the ledger</a>
      {operates && <Block host={host} />}
      {operates && <Clear host={host} />}
    </>
  )
  return (
    <Page title={host.host} aside={<Badge>{host.state}</Badge>} actions={actions}>
      {trouble && (
        <p class={`notice ${host.closed ? 'bad' : 'warn'}`}>
          <Text>{trouble}</Text>
        </p>
      )}
      <div class="panel">
        <Facts
          of={{
            Pace:
              paceInWords(pace.interval_ms) + (pace.concurrency === undefined ? '' : `, ${pace.concurrency} at once`),
            'Crawl-delay': pace.crawl_delay_ms !== undefined && span(pace.crawl_delay_ms),
            Requests: endings.map(([ending, count]) => `${number(count)} ${ending}`).join(', ') || 'None yet',
            Skipped: `${percent(host.skip_rate)} of requests, by its robots.txt`,
            Yield: host.yield && `${host.yield.recent} links a page lately, and ${host.yield.usual} usually`,
            Reported:
              host.reported_yield &&
              `${host.reported_yield.recent} items a page lately, and ${host.reported_yield.usual} usually`,
            'Last seen': host.last_seen && fullTime(host.last_seen),
          }}
        />
      </div>
      <History host={host} />
      {closed_urls.length > 0 && (
        <Panel title="URLs that it refused">
          <Table
            rows={closed_urls}
            columns={[
              { name: 'URL', kind: 'wide prose', cell: ({ url }) => <Code>{url}</Code> },
              { name: 'Status', kind: 'number', cell: ({ status }) => status },
              { name: 'When', kind: 'number', cell: ({ at }) => <Time at={at} /> },
            ]}
          />
        </Panel>
      )}
    </Page>
  )
}

function History({ host: { history = [] } }: { host: HostView }): VNode {
  if (history.length < 2)
    return <Empty title="No history yet.">A point is added each minute in which the fleet visits the host.</Empty>
  const times = history.map(({ time }) => Date.parse(time) / 1000)
  const chart = (title: string, name: string, values: (number | null)[], format: (value: number) => string): VNode => {
    const summary = format(values.findLast((value) => value !== null) ?? 0)
    return (
      <Panel title={title}>
        {values.every((value) => value === null) ? (
          <p class="muted">It has served no pages to judge by.</p>
        ) : (
          <Chart
            label={`${title} over time, lately ${summary} ${name}`}
            times={times}
            series={[{ name, tone: 'accent', values, summary }]}
            format={format}
          />
        )}
      </Panel>
    )
  }
  return (
    <div class="columns">
      {chart(
        'Pace',
        'between requests',
        history.map(({ interval_ms }) => interval_ms),
        span,
      )}
      {chart(
        'Skip rate',
        'disallowed by robots.txt',
        history.map(({ skip_rate }) => skip_rate * 100),
        (value) => percent(value / 100),
      )}
      {chart(
        'Yield',
        'links a page',
        history.map((point) => point.yield ?? null),
        roughly,
      )}
    </div>
  )
}

function Block({ host: { host, closed } }: { host: HostView }): VNode {
  return (
    <Confirm
      verb="Block"
      question={`Block ${host}?`}
      hidden={closed !== undefined}
      act={(reason) => post(`/v1/hosts/${encodeURIComponent(host)}/block`, { reason })}
    >
      No agent of the fleet fetches from it until someone clears it.
    </Confirm>
  )
}
