import type { Recorded } from '../../ledger/entry.js'
import { table } from './output.js'

/** Bounds a summary's memory. Further agents and tasks are added up in one row. The value is a round guess. */
const MAX_ROWS = 10_000

export interface SummaryRow {
  agent: string
  task: string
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

/** Totals by agent, task and operation: the answer to "why did you visit us so often?". */
export class LedgerSummary {
  private readonly rowsByKey = new Map<string, SummaryRow>()

  add(entry: Recorded): void {
    const isRobots = entry.event === 'note' && entry.action === 'robots'
    if (entry.event !== 'settle' && entry.event !== 'refuse' && !isRobots) return
    const row = this.rowFor(entry, isRobots ? 'GET robots.txt' : (entry.operation ?? ''))
    if (entry.event === 'refuse') row.refused += entry.count ?? 1
    else if (entry.cache === 'hit' || entry.cache === 'joined') row.shared++
    else if (entry.outcome !== 'not_sent') row.sent++
    row.bytes += entry.bytes ?? 0
    row.last = entry.time
  }

  /** Returns the rows, those that sent most first. */
  rows(): SummaryRow[] {
    return [...this.rowsByKey.values()].sort((a, b) => b.sent - a.sent)
  }

  private rowFor({ agent = '', task = '', time }: Recorded, operation: string): SummaryRow {
    const fits = this.rowsByKey.size < MAX_ROWS || this.rowsByKey.has(JSON.stringify({ agent, task, operation }))
    const who = fits ? { agent, task, operation } : { agent: '(others)', task: '', operation: '' }
    const key = JSON.stringify(who)
    const row = this.rowsByKey.get(key) ?? { ...who, sent: 0, shared: 0, refused: 0, bytes: 0, first: time, last: time }
    this.rowsByKey.set(key, row)
    return row
  }
}

export function summaryLines(rows: SummaryRow[]): string[] {
  const figures = ['sent', 'shared', 'refused', 'bytes'] as const
  const head = ['AGENT', 'TASK', 'OPERATION', ...figures.map((name) => name.toUpperCase()), 'FIRST', 'LAST']
  const lines = rows.map((row) => [
    row.agent,
    row.task,
    row.operation,
    ...figures.map((name) => String(row[name])),
    row.first,
    row.last,
  ])
  const totals = figures.map((name) => String(rows.reduce((sum, row) => sum + row[name], 0)))
  return table([head, ...lines, ['Total', '', '', ...totals]])
}
