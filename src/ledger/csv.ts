import { parseEntryId, type Recorded } from './entry.js'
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

function cell(value: unknown): string {
  if (value === undefined || typeof value === 'number') return String(value ?? '')
  const text = typeof value === 'string' ? value : JSON.stringify(value)
  return `"${text.replace(FORMULA, "'").replaceAll('"', '""')}"`
}
