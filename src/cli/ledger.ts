import { setTimeout } from 'node:timers/promises'
import type { Command } from 'commander'
import type { Recorded } from '../ledger/entry.js'
import type { Verification } from '../store/verify.js'
import type { Fields } from './admin.js'
import { type LedgerSource, withLedger } from './books.js'
import { Summary, summaryLines } from './ledger-summary.js'
import { amounts, globals, show } from './output.js'

const FOLLOW_EVERY_MS = 250

export function addLedger(program: Command): void {
  const ledger = withFilters(program.command('ledger'))
    .description('print the ledger, one entry a line')
    .option('-f, --follow', 'keep printing new entries')
    .option('--summary', 'print only totals by agent, task and operation; with --host they follow the entries anyway')
    .action(({ follow, summary: onlySummary, ...filter }: Fields, command: Command) =>
      withLedger(command, async (source) => {
        if (follow && onlySummary) throw new Error('--summary needs an end, so it cannot be used with --follow.')
        const isSummed = onlySummary || (filter.host !== undefined && !follow && !globals(command).json)
        const summary = isSummed ? new Summary() : undefined
        for await (const entry of entriesIn(source, filter, follow === true)) {
          summary?.add(entry)
          if (!onlySummary) show(command, entry, () => [entryLine(entry)])
        }
        if (summary !== undefined)
          show(command, summary.rows(), (rows) => [...(onlySummary ? [] : ['']), ...summaryLines(rows)])
      }),
    )

  ledger
    .command('verify')
    .description('check every chain and recompute every balance; exit 1 if it breaks')
    .action(async (_, command: Command) => {
      const verification = await withLedger(command, (source) => source.verify())
      show(command, verification, verificationLines)
      if (!verification.ok) process.exitCode = 1
    })
}

export async function* entriesIn(source: LedgerSource, filter: Fields, follow = false): AsyncGenerator<Recorded> {
  for (let cursor: string | undefined; ; ) {
    const page = await source.page({ ...filter, cursor })
    yield* page.entries
    cursor = page.cursor
    if (!page.more && !follow) return
    if (!page.more) await setTimeout(FOLLOW_EVERY_MS)
  }
}

export function entryLine(entry: Recorded): string {
  const { id, time, event, grant, agent, allowance, operation, target, outcome, status, bytes, count, by } = entry
  const parts = [
    grant,
    agent && `(${agent})`,
    entry.action,
    event === 'settle' ? undefined : allowance,
    operation,
    target,
    entry.profile,
    outcome,
    status,
    bytes && `${bytes} bytes`,
    entry.code,
    count && `x${count}`,
    event === 'draw' && amounts(entry.remaining) && `left: ${amounts(entry.remaining)}`,
    entry.attestation && `on ${entry.attestation.map((evidence) => evidence.approval ?? evidence.rule).join(', ')}`,
    by && `by ${by}`,
    entry.reason && JSON.stringify(entry.reason),
  ]
  return `${time}  ${id.padEnd(7)} ${event.padEnd(7)} ${parts.filter(Boolean).join(' ')}`
}

export function verificationLines({ problem, entries, chains, grants, checkpointed }: Verification): string[] {
  if (problem !== undefined) return [`The ledger does not verify: ${problem}.`]
  const against = checkpointed ? 'It matches its checkpoint.' : 'There is no checkpoint to hold it against.'
  return [
    `The ledger verifies: entries ${entries}, chains ${chains}, grants ${grants}, and all balances agree. ${against}`,
  ]
}

function withFilters(command: Command): Command {
  return command
    .option('--grant <id>', 'of this grant')
    .option('--root <id>', 'of this root grant and all its descendants')
    .option('--agent <name>', 'of this agent')
    .option('--task <name>', 'of this task')
    .option('--host <host>', 'for this host, with its ports and subdomains')
    .option('--door <door>', 'at tools, egress or site')
    .option('--event <event>', 'of this kind, such as draw or refuse')
    .option('--code <code>', 'with this refusal code')
    .option('--since <time>', 'from a time, or an age such as 1d')
    .option('--until <time>', 'up to a time or an age')
}
