import { placeOf, type Recorded } from './entry.js'

const FIELDS = [
  ...['time', 'event', 'grant', 'root', 'agent', 'task', 'workload', 'door', 'allowance', 'class', 'operation'],
  ...['target', 'host', 'cost', 'remaining', 'code', 'count', 'outcome', 'status', 'bytes', 'duration_ms', 'cache'],
  ...['by', 'reason'],
]

/**
 * Where a spreadsheet would find a formula: at the start of a cell, or after what it takes for the end of one where
 * lists are written with semicolons or tabs.
 */
const FORMULA = /(?<=^|[;\t\r\n])(?=[ "]*[=+\-@＝＋－＠])|^(?=[\t\r\n])/g

/** RFC 4180. The byte order mark is how Excel knows UTF-8. An id is two columns, as `1.10` would be read as `1.1`. */
export const CSV_HEADER = `\ufeff${['chain', 'seq', ...FIELDS, 'draw_seq', 'more'].join(',')}\r\n`

/** Fields without a column go into the last, as JSON. */
export function csvRow({ id, draw, ...entry }: Recorded): string {
  const { chain, seq } = placeOf(id)
  const fields = new Map<string, unknown>(Object.entries(entry))
  const more = [...fields].filter(([name]) => !FIELDS.includes(name))
  const last = [draw && placeOf(draw).seq, more.length > 0 ? Object.fromEntries(more) : undefined]
  return `${[chain, seq, ...FIELDS.map((name) => fields.get(name)), ...last].map(cell).join(',')}\r\n`
}

function cell(value: unknown): string {
  if (value === undefined || typeof value === 'number') return String(value ?? '')
  const text = typeof value === 'string' ? value : JSON.stringify(value)
  return `"${text.replace(FORMULA, "'").replaceAll('"', '""')}"`
}
