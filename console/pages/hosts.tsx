import type { VNode } from 'preact'
import type { HostView } from '#metegate/hosts/admin'
import { post } from '../api.js'
import { clock, counted, number, percent, span } from '../format.js'
import { useLive } from '../live.js'
import { Confirm } from '../parts/confirm.js'
import { Empty, Loaded, Page, Table } from '../parts/layout.js'
import { Badge, Text } from '../parts/text.js'
import { go, href } from '../place.js'
import { useMay } from '../user.js'

const SHOWN = 200
const EVERY_MS = 4000

export function HostsPage(): VNode {
  const live = useLive<HostView[]>('/v1/hosts', { limit: SHOWN }, EVERY_MS)
  const operates = useMay()
  const lookUp = (event: SubmitEvent & { currentTarget: HTMLFormElement }): void => {
    event.preventDefault()
    go(href('hosts', String(new FormData(event.currentTarget).get('host')).trim()))
  }
  const search = (
    <form onSubmit={lookUp}>
      <input
        name="host"
        type="search"
        class="search"
        aria-label="Go to a host or URL"
        placeholder="Go to a host or URL"
        required
      />
    </form>
  )
  return (
    <Page title="Hosts" actions={search}>
      <div class="panel flush">
        <Loaded from={live}>
          {(hosts) =>
            hosts.length === 0 ? (
              <Empty title="No agent has fetched from the web yet.">
                Each host that the fleet visits appears here, with its pace and how it has answered.
              </Empty>
            ) : (
              <>
                <Table
                  rows={hosts}
                  columns={[
                    { name: 'Host', kind: 'wide prose', cell: (host) => <Name host={host} /> },
                    { name: 'State', cell: ({ state }) => <Badge>{state}</Badge> },
                    { name: 'Pace', kind: 'number minor', cell: ({ pace }) => paceInWords(pace.interval_ms) },
                    { name: 'Requests', kind: 'number minor', cell: ({ requests }) => number(requests) },
                    { name: 'Skipped', kind: 'number minor', cell: ({ skip_rate }) => percent(skip_rate) },
                    { name: 'Cached', kind: 'number minor', cell: ({ cache_rate }) => percent(cache_rate) },
                    {
                      name: 'Yield',
                      kind: 'number minor',
                      cell: (host) => host.yield && `${host.yield.recent} of ${host.yield.usual}`,
                    },
                    operates && { name: 'Action', kind: 'number', cell: (host) => <Clear host={host} /> },
                  ]}
                />
                {hosts.length === SHOWN && (
                  <p class="more muted">These are the {SHOWN} that most need a person, or are the busiest.</p>
                )}
              </>
            )
          }
        </Loaded>
      </div>
    </Page>
  )
}

function Name({ host }: { host: HostView }): VNode {
  return (
    <>
      <a href={href('hosts', host.host)}>{host.host}</a>
      <p class="muted">
        <Text>{troubleAt(host)}</Text>
      </p>
    </>
  )
}

export function troubleAt({ closed, held_until, alert, closed_url_count }: HostView): string | undefined {
  if (closed !== undefined) return `Closed at ${clock(closed.at)}: ${closed.detail}.`
  if (held_until !== undefined) return `No request is sent until ${clock(held_until)}.`
  return alert ?? (closed_url_count > 0 ? `It has refused ${counted(closed_url_count, 'URL')}.` : undefined)
}

export function paceInWords(intervalMs: number): string {
  return intervalMs === 0 ? 'unpaced' : `every ${span(intervalMs)}`
}

export function Clear({ host }: { host: HostView }): VNode {
  return (
    <Confirm
      verb="Clear"
      tone="primary"
      question={`Clear ${host.host}?`}
      hidden={troubleAt(host) === undefined}
      act={(reason) => post(`/v1/hosts/${encodeURIComponent(host.host)}/clear`, { reason })}
    >
      The whole fleet may fetch from it again, its refused URLs included. Do this once the host has agreed, or the cause
      is gone.
    </Confirm>
  )
}
