import { dollars, type SpendFigures, type SpendReport } from '../../ledger/spend/report.js'
import { amounts, table } from './output.js'

/** Lays a report out as a table. A figure that is zero in the total has no column. */
export function spendLines({ by, rows, total }: SpendReport): string[] {
  const count = (value: number): string => value.toLocaleString('en-US')
  const columns: [heading: string, isShown: boolean, cell: (figures: SpendFigures) => string][] = [
    ['SPENT', true, ({ usd }) => dollars(usd)],
    ['HELD', total.held !== '0', ({ held }) => dollars(held)],
    ['CALLS', true, ({ calls }) => count(calls)],
    ['TOKENS', total.tokens > 0, ({ tokens }) => count(tokens)],
    ['OTHER', amounts(total.other) !== '', ({ other }) => amounts(other)],
  ]
  const labels = [by.map((name) => name.toUpperCase()), ...rows.map((row) => by.map((name) => row[name]))]
  if (rows.length > 1) labels.push(by.map((_, index) => (index === 0 ? 'Total' : '')))
  const figures = columns
    .filter(([, isShown]) => isShown)
    .map(([heading, , cell]) => alignRight([heading, ...[...rows, total].map(cell)]))
  const unreported = `${total.unreported} of the calls never reported their usage, and cost all that they had reserved.`
  return [
    ...table(labels.map((line, index) => [...line, ...figures.map((column) => column[index])])),
    ...(total.unreported > 0 ? [unreported] : []),
  ]
}

function alignRight(cells: string[]): string[] {
  const width = cells.reduce((most, cell) => Math.max(most, cell.length), 0)
  return cells.map((cell) => cell.padStart(width))
}
