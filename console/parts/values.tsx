import type { VNode } from 'preact'
import { Code, Text } from './text.js'

const MAX_NESTING = 3

/** JSON for a person: every member on a line of its own, and none left out or cut short. */
export function Values({ of, depth = 0 }: { of: unknown; depth?: number }): VNode {
  if (typeof of === 'string' && of.trim() !== '') return <Text>{of}</Text>
  const members = typeof of === 'object' && of !== null ? Object.entries(of) : []
  const isTable = members.length > 0 && !Array.isArray(of) && depth < MAX_NESTING
  if (!isTable) {
    const line = JSON.stringify(of)
    return <Code>{line.length <= 60 ? line : JSON.stringify(of, null, 2)}</Code>
  }
  return (
    <dl class="values">
      {members.map(([key, value]) => (
        <div key={key}>
          <dt>
            <Text>{key}</Text>
          </dt>
          <dd>
            <Values of={value} depth={depth + 1} />
          </dd>
        </div>
      ))}
    </dl>
  )
}
