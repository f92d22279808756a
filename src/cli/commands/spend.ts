import { type Command, Option } from 'commander'
import { spendCsv } from '../../ledger/csv.js'
import { SPEND_DIMENSIONS, type SpendReport } from '../../ledger/spend/report.js'
import { AdminClient, type RequestFields } from '../connect/admin-client.js'
import { locationOf } from '../connect/ledger-source.js'
import { globals, show } from '../terminal/output.js'
import { spendLines } from '../terminal/spend.js'

export function addSpend(program: Command): void {
  program
    .command('spend')
    .description("print what was spent and what is held; a subagent counts under its root's agent and task")
    .option('--by <names>', `group by one or more of ${SPEND_DIMENSIONS.join(', ')}, with commas`, 'agent')
    .option('--since <day>', 'from a day in UTC, or an age such as 7d (default: the last 30 days)')
    .option('--until <day>', 'up to and including a day')
    .option('-p, --profile <name>', 'of this profile')
    .option('--agent <name>', 'of this agent')
    .option('--task <name>', 'of this task')
    .option('--grant <id>', 'of this root grant and all its descendants')
    .option('--model <name>', 'on this PROVIDER/MODEL, in which * matches any characters')
    .addOption(new Option('--format <format>', 'a table, or CSV with every digit').choices(['table', 'csv']))
    .action(async ({ format, ...query }: RequestFields, command: Command) => {
      const isCsv = format === 'csv'
      if (isCsv && globals(command).json) throw new Error('Ask for either CSV or --json.')
      const admin = await AdminClient.find(command)
      const report = await (admin?.call<SpendReport>('GET', '/v1/spend', query) ?? readFromStore(command, query))
      if (isCsv) process.stdout.write(spendCsv(report))
      else show(command, report, () => reportLines(report, query))
    })
}

function reportLines(report: SpendReport, query: RequestFields): string[] {
  const heading = `Spend from ${report.since} to ${report.until}, in UTC:`
  if (report.rows.length > 0) return [heading, ...spendLines(report)]
  const isFiltered = SPEND_DIMENSIONS.some((name) => name !== 'grant' && name in query)
  const noMatch = "No spend matches. Give whole names, and for a subagent give its root grant's agent and task."
  return [heading, isFiltered ? noMatch : 'Nothing was spent.']
}

async function readFromStore(command: Command, fields: RequestFields): Promise<SpendReport> {
  const { openLedger } = await import('../../store/open.js')
  const { readSpend, spendQuery } = await import('../../api/admin/spend.js')
  const { parseInput } = await import('../../config/issues.js')
  const query = parseInput(spendQuery, fields)
  if ('detail' in query) throw new Error(query.detail)
  const ledger = await openLedger(await locationOf(command))
  const report = await readSpend({ reader: ledger.reader, now: Date.now() }, query).finally(ledger.close)
  if ('detail' in report) throw new Error(report.detail)
  return report
}
