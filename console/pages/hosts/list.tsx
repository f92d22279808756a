import type { VNode } from 'preact'
import type { HostView } from '#metegate/hosts/admin'
import { Confirm } from '../../components/confirm.js'
import { Badge, SafeText } from '../../components/inline.js'
import { DataTable, EmptyState, Loaded, PageLayout } from '../../components/layout.js'
import { useHasRole } from '../../current-user.js'
import { counted, duration, number, percent, shortTime } from '../../format.js'
import { usePolled } from '../../polling.js'
import { href, navigate } from '../../router.js'

/** The table has at most this many hosts, and the search box finds the rest. The value is a round guess. */
const MAX_SHOWN = 200
/** Each read lists many hosts, so this page polls less often than the default. */
const POLL_MS = 4000
const SEARCH_HINT = 'Go to a host or URL'

export function HostsPage(): VNode {
  const polled = usePolled<HostView[]>('/v1/hosts', { limit: MAX_SHOWN }, POLL_MS)
  const lookUp = (event: SubmitEvent & { currentTarget: HTMLFormElement }): void => {
    event.preventDefault()
    navigate(href('hosts', String(new FormData(event.currentTarget).get('host')).trim()))
  }
  const search = (
    <form onSubmit={lookUp}>
      <input name="host" type="search" class="search" aria-label={SEARCH_HINT} placeholder={SEARCH_HINT} required />
    </form>
  )
  return (
    <PageLayout title="Hosts" actions={search}>
      <div class="panel flush">
        <Loaded from={polled}>{(hosts) => <HostTable hosts={hosts} />}</Loaded>
      </div>
    </PageLayout>
  )
}

function HostTable({ hosts }: { hosts: HostView[] }): VNode {
  const isOperator = useHasRole('operator')
  if (hosts.length === 0) {
    return (
      <EmptyState title="No agent has fetched from the web yet.">
        Each host that the fleet visits appears here, with its pace and how it has answered.
      </EmptyState>
    )
  }
  const describeYield = (host: HostView) => host.yield && `${host.yield.recent} of ${host.yield.usual}`
  return (
    <>
      <DataTable
        rows={hosts}
        columns={[
          { name: 'Host', kind: 'wide prose', cell: (host) => <HostName host={host} /> },
          { name: 'State', cell: ({ state }) => <Badge>{state}</Badge> },
          { name: 'Pace', kind: 'number minor', cell: ({ pace }) => describePace(pace.interval_ms) },
          { name: 'Requests', kind: 'number minor', cell: ({ requests }) => number(requests) },
          { name: 'Skipped', kind: 'number minor', cell: ({ skip_rate }) => percent(skip_rate) },
          { name: 'Cached', kind: 'number minor', cell: ({ cache_rate }) => percent(cache_rate) },
          { name: 'Yield', kind: 'number minor', cell: describeYield },
          isOperator && { name: 'Action', kind: 'number', cell: (host) => <ClearHostButton host={host} /> },
        ]}
      />
      {hosts.length === MAX_SHOWN && (
        <p class="more muted">These are the {MAX_SHOWN} that most need a person, or are the busiest.</p>
      )}
    </>
  )
}

function HostName({ host }: { host: HostView }): VNode {
  return (
    <>
      <a href={href('hosts', host.host)}>{host.host}</a>
      <p class="muted">
        <SafeText>{describeHostProblem(host)}</SafeText>
      </p>
    </>
  )
}

/** Says why a host needs a person's attention. It returns undefined if the host needs none. */
export function describeHostProblem(host: HostView): string | undefined {
  const { closed, held_until, held_because = 'it asked for a pause', alert, closed_url_count } = host
  if (closed !== undefined) return `Closed at ${shortTime(closed.at)}: ${closed.detail}.`
  if (held_until !== undefined) return `No request is sent until ${shortTime(held_until)}, because ${held_because}.`
  return alert ?? (closed_url_count > 0 ? `It has refused ${counted(closed_url_count, 'URL')}.` : undefined)
}

export function describePace(intervalMs: number): string {
  return intervalMs === 0 ? 'unpaced' : `every ${duration(intervalMs)}`
}

export function ClearHostButton({ host }: { host: HostView }): VNode {
  return (
    <Confirm
      verb="Clear"
      tone="primary"
      question={`Clear ${host.host}?`}
      hidden={describeHostProblem(host) === undefined}
      path={`/v1/hosts/${encodeURIComponent(host.host)}/clear`}
    >
      The whole fleet may fetch from it again, its refused URLs included. Do this once the host has agreed, or the cause
      is gone.
    </Confirm>
  )
}
