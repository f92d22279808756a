import type { RunStatement } from '../../api/admin/runs.js'
import { amounts, span, table } from '../terminal/output.js'

export function statementLines(statement: RunStatement): string[] {
  const { id, profile, issued_at, limits, refusals, refused, more } = statement
  const seconds = Math.max(0, Math.round((Date.now() - Date.parse(issued_at)) / 1000))
  const used = Object.entries(statement.allowances)
    .filter(([, allowance]) => amounts(allowance.used) !== '')
    .map(([name, allowance]) => [name, allowance.class, amounts(allowance.used)])
  const rows = refusals.map(({ count, code, operation, target }) => [`${count}x`, code, `${operation} ${target}`])
  const unlisted = refused - refusals.reduce((sum, { count }) => sum + count, 0)
  const indent = (line: string): string => `  ${line}`
  return [
    '',
    `Grant ${id} (profile ${profile}) ended after ${span(seconds)}.`,
    `Used: ${amounts(limits.used, limits.of) || 'nothing'}`,
    ...table(used).map(indent),
    `Refused: ${more ? 'more than ' : ''}${refused || 'nothing'}`,
    ...table(rows).map(indent),
    ...(unlisted > 0 ? [indent(`and ${unlisted} more: see \`metegate ledger --root ${id} --event refuse\``)] : []),
    ...(refused > 0 ? [`\`metegate suggest ${id}\` prints a profile that would have served it.`] : []),
  ]
}
