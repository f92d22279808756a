// Describes the nodes of a fleet, for `status` and `reload`. The first node is the one that the command asked.
import type { FleetNode } from '../../monitor/fleet.js'
import { table } from './output.js'

/** As in git, this many digits of a hash are enough to tell two apart. */
const SHORT_HASH_LENGTH = 12

export function nodeTable(nodes: FleetNode[]): string[] {
  const rows = nodes.map((node) => [
    nameOf(node),
    node.admin,
    node.config.slice(0, SHORT_HASH_LENGTH),
    node.policy.slice(0, SHORT_HASH_LENGTH),
    node.loaded_at.replace(/\.\d+Z$/, 'Z'),
  ])
  return table([['NODE', 'ADMIN', 'CONFIG', 'POLICY', 'LOADED'], ...rows])
}

/** Says which nodes failed to reload, and how each differs from the first. */
export function disagreements(nodes: FleetNode[]): string[] {
  const [first] = nodes
  if (first === undefined) return []
  const lines = nodes.flatMap((node) => {
    if (node.problem !== undefined) return [`${nameOf(node)} did not reload:`, ...indented(node.problem)]
    const difference = differenceOf(node, first)
    return difference === undefined ? [] : [`${nameOf(node)} differs from ${nameOf(first)}: ${difference}.`]
  })
  const agree = nodes.every(({ policy }) => policy === first.policy)
  return agree ? lines : [...lines, 'The nodes disagree. Give each the same config, and run `metegate reload`.']
}

function differenceOf(node: FleetNode, first: FleetNode): string | undefined {
  const isSameFile = node.config === first.config
  if (node.policy === first.policy) return isSameFile ? undefined : `${node.file} has other text, but the same policy`
  return isSameFile
    ? `a variable or a file that ${node.file} names has another value`
    : `${node.file} has another policy`
}

function nameOf({ host, pid }: FleetNode): string {
  return `${host}[${pid}]`
}

function indented(text: string): string[] {
  return text.split('\n').map((line) => `  ${line}`)
}
