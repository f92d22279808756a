import type { Command } from 'commander'
import type { BarView } from '../../api/admin/contracts.js'
import type { BarTarget } from '../../gate/lifecycle/bars.js'
import { callAdmin, type RequestFields } from '../connect/admin-client.js'
import { show, table } from '../terminal/output.js'

export function addContracts(program: Command): void {
  const contracts = program
    .command('contracts')
    .description('who may not negotiate with your sites; `grant` lists and revokes contracts')

  contracts
    .command('barred')
    .description('list the workloads and subjects that were revoked')
    .action(async (_, command: Command) => {
      const bars = await callAdmin<BarView[]>(command, 'GET', '/v1/bars')
      const rows = bars.map(({ kind, name, at, by, reason }) => [kind, name, at, by, reason])
      show(command, bars, () =>
        rows.length > 0 ? table([['KIND', 'NAME', 'SINCE', 'BY', 'REASON'], ...rows]) : ['Nobody is barred.'],
      )
    })

  contracts
    .command('lift')
    .description('let a revoked workload or subject negotiate again')
    .option('--workload <name>', 'as `contracts barred` shows it')
    .option('--subject <name>', 'as `contracts barred` shows it')
    .option('--reason <text>', 'why, for the ledger')
    .action(async (options: RequestFields, command: Command) => {
      const reply = await callAdmin<{ lifted: BarTarget }>(command, 'POST', '/v1/bars/lift', options)
      show(command, reply, ({ lifted }) => [`The ${lifted.kind} ${lifted.name} may negotiate again.`])
    })
}
