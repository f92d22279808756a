// Turns a grant's entries into the lines of a statement. All the entries of one request make one line, so that an
// amount appears once.
import { type Amounts, addAll, negated } from '../../grants/meters/amount.js'
import { changesIn, type TermChange } from '../changes.js'
import type { Recorded } from '../entry.js'
import { adjustments } from '../reservations.js'
import { describeResult, describeWhat, type LineEntries } from './words.js'

export interface StatementLine {
  /** The id of the ledger entry that the line rests on. */
  entry: string
  time: string
  /** The agent that acted, if that is not the statement's own. */
  agent?: string
  what: string
  result: string
  args?: unknown
  changes: TermChange[]
  /** What the line added to the totals. It is empty if nothing was charged. */
  amount: Amounts
  /** The totals after this line. */
  total: Amounts
}

/** Collects entries, newest first, into lines. */
export class StatementLines {
  /** The entries of each line, by the id of its approval or else of its entry. The newest line comes first. */
  private readonly groups = new Map<string, Recorded[]>()
  /** The settles and top-ups whose draws have not been reached yet, by the id of the draw. */
  private readonly followUps = new Map<string, Recorded[]>()

  get length(): number {
    return this.groups.size
  }

  add(entry: Recorded): void {
    if (entry.draw !== undefined) append(this.followUps, entry.draw, entry)
    else append(this.groups, approvalOf(entry) ?? entry.id, entry)
  }

  /**
   * Gives the lines, oldest first, given the grant's totals after the last of them. `before` is what those totals hold
   * besides the lines. It is zero in every unit if all the grant's entries were added.
   */
  finish(grant: string, totals: Amounts, now: number): { before: Amounts; lines: StatementLine[] } {
    const running = { ...totals }
    const all = [...this.groups.values()].map((entries) => this.lineEntries(entries))
    // The sort is stable, so entries of the same millisecond stay in the ledger's order.
    all.sort((a, b) => b.main.time.localeCompare(a.main.time))
    const lines = all.map((entries): StatementLine => {
      const { main, related } = entries
      const [amount, total] = [amountOf(entries), { ...running }]
      addAll(running, negated(amount))
      return {
        entry: main.id,
        time: main.time,
        agent: main.grant === grant ? undefined : main.agent,
        what: describeWhat(entries),
        result: describeResult(entries, now),
        args: [main, ...related].find(({ args }) => args !== undefined)?.args,
        changes: changesIn(main),
        amount,
        total,
      }
    })
    return { before: running, lines: lines.reverse() }
  }

  /** An approval's line rests on what came of it, or else on the request for it. */
  private lineEntries(entries: Recorded[]): LineEntries {
    const [main] = entries.toSorted((a, b) => rank(a) - rank(b))
    if (main === undefined) throw new Error('a line has no entries')
    return { main, related: [...entries.filter((entry) => entry !== main), ...(this.followUps.get(main.id) ?? [])] }
  }
}

function rank({ event }: Recorded): number {
  const index = ['draw', 'issue', 'renew', 'ask'].indexOf(event)
  return index < 0 ? Infinity : index
}

function approvalOf({ approval, attestation }: Recorded): string | undefined {
  return approval ?? attestation?.find((evidence) => evidence.approval !== undefined)?.approval
}

/** A request costs what its draw and its top-ups reserved, as its settle corrected that. */
function amountOf({ main, related }: LineEntries): Amounts {
  const amount: Amounts = {}
  if (main.event !== 'draw') return amount
  addAll(amount, main.cost ?? {})
  for (const entry of related) {
    if (entry.event === 'top_up') addAll(amount, entry.cost ?? {})
    if (entry.event === 'settle') for (const { cost } of adjustments(main, entry)) addAll(amount, cost)
  }
  return amount
}

function append(lists: Map<string, Recorded[]>, key: string, entry: Recorded): void {
  const list = lists.get(key)
  if (list === undefined) lists.set(key, [entry])
  else list.push(entry)
}
