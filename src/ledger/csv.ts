import { parseEntryId, type Recorded } from './entry.js'
import type { SpendReport } from './spend/report.js'
import { SUMMARY_FIGURES, type SummaryRow } from './summary.js'

/** The fields that have a column of their own. */
const FIELDS = [
  ...['time', 'event', 'grant', 'root', 'agent', 'task', 'workload', 'door', 'allowance', 'class', 'operation'],
  ...['target', 'host', 'cost', 'remaining', 'code', 'count', 'outcome', 'status', 'bytes', 'duration_ms', 'cache'],
  ...['by', 'reason'],
]

/**
 * Matches where a spreadsheet would see a formula begin. That is at the start of a cell, and also after a semicolon,
 * a tab or a line break, which end a cell in some locales.
 */
const FORMULA = /(?<=^|[;\t\r\n])(?=[ "]*[=+\-@＝＋－＠])|^(?=[\t\r\n])/g

/**
 * The first line of an export, which follows RFC 4180. Excel recognises UTF-8 by the byte order mark. An id takes two
 * columns, because a spreadsheet would read `1.10` as `1.1`.
 */
export const CSV_HEADER = `\ufeff${['chain', 'seq', ...FIELDS, 'draw_seq', 'more'].join(',')}\r\n`

/** One entry as a line. The fields that have no column go into the last one, as JSON. */
export function csvRow({ id, draw, ...entry }: Recorded): string {
  const { chain, seq } = parseEntryId(id)
  const fields = new Map<string, unknown>(Object.entries(entry))
  const more = [...fields].filter(([name]) => !FIELDS.includes(name))
  const last = [draw && parseEntryId(draw).seq, more.length > 0 ? Object.fromEntries(more) : undefined]
  return `${[chain, seq, ...FIELDS.map((name) => fields.get(name)), ...last].map(cell).join(',')}\r\n`
}

/** A summary as a whole file. */
export function summaryCsv(rows: SummaryRow[]): string {
  const columns = ['agent', 'task', 'operation', ...SUMMARY_FIGURES, 'first', 'last'] as const
  const lines = [columns.join(), ...rows.map((row) => columns.map((name) => cell(row[name])).join())]
  return `\ufeff${lines.join('\r\n')}\r\n`
}

/** A report of spend as a whole file. Each kind of token and each further unit that occurs has a column. */
export function spendCsv({ by, rows, total }: SpendReport): string {
  const [kinds, units] = [Object.keys(total.tokens_by_kind).sort(), Object.keys(total.other).sort()]
  const figures = ['usd', 'held', 'calls', 'unreported', 'tokens'] as const
  const header = [...by, ...figures, ...kinds.map((kind) => `${kind}_tokens`), ...units]
  const lines = rows.map((row) => [
    ...by.map((name) => cell(row[name])),
    ...figures.map((name) => row[name]),
    ...kinds.map((kind) => row.tokens_by_kind[kind] ?? 0),
    ...units.map((unit) => row.other[unit] ?? 0),
  ])
  return `\ufeff${[header, ...lines].map((line) => line.join()).join('\r\n')}\r\n`
}

function cell(value: unknown): string {
  if (value === undefined || typeof value === 'number') return String(value ?? '')
  const text = typeof value === 'string' ? value : JSON.stringify(value)
  return `"${text.replace(FORMULA, "'").replaceAll('"', '""')}"`
}
