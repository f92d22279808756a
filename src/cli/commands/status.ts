import type { Command } from 'commander'
import type { FleetNode } from '../../monitor/fleet.js'
import { callAdmin } from '../connect/admin-client.js'
import { disagreements, nodeTable } from '../terminal/nodes.js'
import { show } from '../terminal/output.js'

export function addStatus(program: Command): void {
  program
    .command('status')
    .description('show each node and the config that it has in force; fails if they disagree')
    .action(async (_, command: Command) => {
      const nodes = await callAdmin<FleetNode[]>(command, 'GET', '/v1/nodes')
      const agree = nodes.every(({ policy }) => policy === nodes[0]?.policy)
      const notes = disagreements(nodes)
      show(command, { agree, nodes }, () => [...nodeTable(nodes), ...(notes.length > 0 ? ['', ...notes] : [])])
      if (!agree) process.exitCode = 1
    })
}
