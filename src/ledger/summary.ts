// Totals of requests by agent, task and operation: the answer to "why did you visit us so often?". The console bundles
// this file.
import type { Recorded } from './entry.js'

/** Bounds a summary's memory. Further agents and tasks are added up in one row. The value is a round guess. */
const MAX_ROWS = 10_000

export const SUMMARY_FIGURES = ['sent', 'shared', 'refused', 'bytes'] as const

export interface SummaryRow {
  agent: string
  task: string
  /** The `User-Agent` of a site's visitor, which has no other name. */
  user_agent?: string | undefined
  operation: string
  /** Requests that left the gateway, or may have. */
  sent: number
  /** Requests answered from the cache or by another's fetch. */
  shared: number
  refused: number
  bytes: number
  first: string
  last: string
}

/** Sums entries, or the rows of other summaries, in any order. */
export class LedgerSummary {
  private readonly rowsByKey = new Map<string, SummaryRow>()
  /** The `User-Agent` of each visitor's draw whose settle is still to come. */
  private readonly userAgents = new Map<string, string>()

  add(entry: Recorded): void {
    const { event, agent = '', task = '', time, bytes = 0 } = entry
    const isRobots = event === 'note' && entry.action === 'robots'
    const user_agent = this.userAgentOf(entry)
    if (event !== 'settle' && event !== 'refuse' && !isRobots) return
    const operation = isRobots ? 'GET robots.txt' : (entry.operation ?? '')
    const row = { agent, task, user_agent, operation, sent: 0, shared: 0, refused: 0, bytes, first: time, last: time }
    if (event === 'refuse') row.refused = entry.count ?? 1
    else if (entry.cache === 'hit' || entry.cache === 'joined') row.shared = 1
    else if (entry.outcome !== 'not_sent') row.sent = 1
    this.addRow(row)
  }

  addRow(row: SummaryRow): void {
    const key = JSON.stringify([row.agent, row.task, row.user_agent, row.operation])
    const fits = this.rowsByKey.size < MAX_ROWS || this.rowsByKey.has(key)
    const sum = this.rowsByKey.get(fits ? key : '')
    if (sum === undefined) {
      this.rowsByKey.set(
        fits ? key : '',
        fits ? { ...row } : { ...row, agent: '(others)', task: '', user_agent: undefined, operation: '' },
      )
      return
    }
    for (const figure of SUMMARY_FIGURES) sum[figure] += row[figure]
    if (row.first < sum.first) sum.first = row.first
    if (row.last > sum.last) sum.last = row.last
  }

  /** Returns the rows: those that sent most first, and then the oldest. */
  rows(): SummaryRow[] {
    return [...this.rowsByKey.values()].sort((a, b) => b.sent - a.sent || a.first.localeCompare(b.first))
  }

  /** A settle has its draw's `User-Agent`, if that draw was added first. */
  private userAgentOf({ id, event, draw = '', data }: Recorded): string | undefined {
    const userAgent = event === 'settle' ? this.userAgents.get(draw) : data?.user_agent
    if (typeof userAgent !== 'string') return undefined
    if (event === 'draw' && this.userAgents.size < MAX_ROWS) this.userAgents.set(id, userAgent)
    if (event === 'settle') this.userAgents.delete(draw)
    return userAgent
  }
}
