import type { Command } from 'commander'
import type { HostView, YieldView } from '../../hosts/admin.js'
import { callAdmin } from '../connect/admin-client.js'
import { show, table } from '../terminal/output.js'

export function addHosts(program: Command): void {
  const hosts = program.command('hosts').description('show, block and clear the hosts that agents visit')
  const pathOf = (host: string): string => `/v1/hosts/${encodeURIComponent(host)}`

  hosts
    .command('list', { isDefault: true })
    .description('list hosts: first those that need a person, then the busiest')
    .option('--limit <count>', 'at most this many', '1000')
    .action(async ({ limit }, command: Command) => {
      show(command, await callAdmin<HostView[]>(command, 'GET', '/v1/hosts', { limit }), listLines)
    })

  hosts
    .command('show <host>')
    .description('show a host, with the URLs and tasks that it has refused')
    .action(async (host: string, _, command: Command) => {
      show(command, await callAdmin<HostView>(command, 'GET', pathOf(host)), hostLines)
    })

  const decisions = [
    ['block', 'close a host to the whole fleet'],
    ['clear', 'open a host and its URLs again to every task, and forget its usual yield'],
  ] as const
  for (const [verb, description] of decisions) {
    hosts
      .command(`${verb} <host>`)
      .description(description)
      .option('--reason <text>', verb === 'block' ? 'why; agents see it' : 'why, for the ledger')
      .action(async (host: string, { reason }, command: Command) => {
        const view = await callAdmin<HostView>(command, 'POST', `${pathOf(host)}/${verb}`, { reason })
        show(command, view, () => [`${view.host} is ${view.state}.`])
      })
  }
}

function listLines(views: HostView[]): string[] {
  const rows = views.map((view) => [
    view.host,
    view.state,
    paceText(view),
    String(view.requests),
    ...[view.skip_rate, view.cache_rate, view.join_rate].map(percent),
    String(view.counts.failed),
    yieldText(view.yield),
  ])
  const alerts = views.flatMap(({ host, alert }) => (alert === undefined ? [] : `Alert for ${host}: ${alert}`))
  const head = ['HOST', 'STATE', 'PACE', 'REQUESTS', 'SKIPPED', 'CACHED', 'JOINED', 'ERRORS', 'YIELD']
  return [...table([head, ...rows]), ...alerts]
}

function hostLines(view: HostView): string[] {
  const counts = Object.entries(view.counts).map(([result, count]) => `${count} ${result}`)
  const rows = [
    ['Host', view.host],
    ['State', view.known ? view.state : 'never visited; check the spelling'],
    ['Closed', view.closed && `${view.closed.at}: ${view.closed.detail}`],
    ['Caused by', view.closed?.task && `task ${view.closed.task}`],
    ['Held until', view.held_until],
    ['Held because', view.held_because],
    ['Alert', view.alert],
    ['Pace', paceText(view)],
    ['Under way', `${view.under_way} on this node`],
    ['Requests', `${view.requests}: ${counts.join(', ')}`],
    ['Rates', `skip ${percent(view.skip_rate)}, cache ${percent(view.cache_rate)}, join ${percent(view.join_rate)}`],
    ['Yield', yieldText(view.yield)],
    ['Reported yield', yieldText(view.reported_yield)],
    ['Last seen', view.last_seen],
    ...view.stopped_tasks.map(({ task, detail, until }) => ['Stopped task', `${task}, until ${until}: ${detail}`]),
    ...(view.closed_urls ?? []).map(({ url, status, at, task }) => [
      'Closed URL',
      `${at} ${status} ${url}${task === undefined ? '' : ` (task ${task})`}`,
    ]),
  ]
  return table(rows.filter(([, value]) => value !== undefined))
}

function paceText({ pace }: HostView): string {
  const source = pace.crawl_delay_ms === pace.interval_ms ? ' (Crawl-delay)' : ''
  return `${pace.interval_ms / 1000}s${source}${pace.concurrency === undefined ? '' : `, ${pace.concurrency} at once`}`
}

function yieldText(figures: YieldView | undefined): string | undefined {
  return figures && `${figures.recent} (usually ${figures.usual})`
}

function percent(share: number): string {
  return `${Math.round(share * 100)}%`
}
