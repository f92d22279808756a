import { SUMMARY_FIGURES, type SummaryRow } from '../../ledger/summary.js'
import { table } from './output.js'

export function summaryLines(rows: SummaryRow[]): string[] {
  const head = ['AGENT', 'TASK', 'OPERATION', ...SUMMARY_FIGURES.map((name) => name.toUpperCase()), 'FIRST', 'LAST']
  if (rows.some(({ user_agent }) => user_agent !== undefined)) head.push('USER-AGENT')
  const lines = rows.map((row) => [
    row.agent,
    row.task,
    row.operation,
    ...SUMMARY_FIGURES.map((name) => String(row[name])),
    row.first,
    row.last,
    row.user_agent,
  ])
  const totals = SUMMARY_FIGURES.map((name) => String(rows.reduce((sum, row) => sum + row[name], 0)))
  return table([head, ...lines, ['Total', '', '', ...totals]])
}
