import type { Command } from 'commander'
import type { BarView } from '../api/contracts.js'
import type { Party } from '../gate/bars.js'
import { Admin, type Fields } from './admin.js'
import { show, table } from './output.js'

export function addContracts(program: Command): void {
  const contracts = program
    .command('contracts')
    .description('who may not negotiate with your sites; `grant` lists and revokes contracts')

  contracts
    .command('barred')
    .description('list the workloads and subjects that were revoked')
    .action(async (_, command: Command) => {
      const bars = await (await Admin.require(command)).call<BarView[]>('GET', '/v1/bars')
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
    .action(async (options: Fields, command: Command) => {
      const reply = await (await Admin.require(command)).call<{ lifted: Party }>('POST', '/v1/bars/lift', options)
      show(command, reply, ({ lifted }) => [`The ${lifted.kind} ${lifted.name} may negotiate again.`])
    })
}
