import type { VNode } from 'preact'
import { SafeCode, SafeText } from './inline.js'

/** Objects nested deeper than this are shown as JSON text, since each level narrows the column. */
const MAX_NESTING = 3
/** JSON text longer than this is indented over several lines. The value is a round guess. */
const MAX_LINE_LENGTH = 60

/** Shows a JSON value with each member on its own line. Approvers rely on it, so nothing is omitted or shortened. */
export function JsonView({ of, depth = 0 }: { of: unknown; depth?: number }): VNode {
  if (typeof of === 'string' && of.trim() !== '') return <SafeText>{of}</SafeText>
  const members = typeof of === 'object' && of !== null ? Object.entries(of) : []
  const isTable = members.length > 0 && !Array.isArray(of) && depth < MAX_NESTING
  if (!isTable) {
    const line = JSON.stringify(of)
    return <SafeCode>{line.length <= MAX_LINE_LENGTH ? line : JSON.stringify(of, null, 2)}</SafeCode>
  }
  return (
    <dl class="values">
      {members.map(([key, value]) => (
        <div key={key}>
          <dt>
            <SafeText>{key}</SafeText>
          </dt>
          <dd>
            <JsonView of={value} depth={depth + 1} />
          </dd>
        </div>
      ))}
    </dl>
  )
}
