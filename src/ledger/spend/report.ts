// Groups the daily sums into the report that `metegate spend`, a run's statement and the console all show.
import { type Amount, type Amounts, add } from '../../grants/meters/amount.js'
import { addSums, emptySums, type Spender, type SpendSums } from './sums.js'

/** What a report can be grouped and filtered by. `grant` is a root grant. */
export const SPEND_DIMENSIONS = ['day', 'profile', 'agent', 'task', 'grant', 'model'] as const
export type SpendDimension = (typeof SPEND_DIMENSIONS)[number]
export type SpendLabels = Partial<Record<SpendDimension, string>>

export interface SpendFigures {
  usd: string
  /** The dollars that running calls have reserved. They are not part of `usd`. */
  held: string
  calls: number
  unreported: number
  /** What the meters for `tokens` were charged. Unlike `tokens_by_kind`, it includes unreported calls. */
  tokens: number
  tokens_by_kind: Record<string, number>
  /** Spend in units other than dollars and tokens. */
  other: Amounts
}

export type SpendLine = SpendLabels & SpendFigures

export interface SpendReport {
  /** The first and the last day, in UTC. */
  since: string
  until: string
  by: SpendDimension[]
  rows: SpendLine[]
  /** How many rows the limit left out. The total includes them. */
  omitted: number
  total: SpendFigures
}

interface SpendGroup extends SpendSums {
  labels: SpendLabels
  held: Amount
}

export class SpendGroups {
  private readonly groups = new Map<string, SpendGroup>()

  constructor(private readonly by: readonly SpendDimension[]) {}

  get size(): number {
    return this.groups.size
  }

  add(labels: Spender & SpendLabels, sums: SpendSums, held?: Amount): void {
    const key = JSON.stringify(this.by.map((dimension) => labels[dimension]))
    let group = this.groups.get(key)
    if (group === undefined) {
      const own = Object.fromEntries(this.by.map((dimension) => [dimension, labels[dimension] ?? '']))
      group = { labels: own, held: 0, ...emptySums() }
      this.groups.set(key, group)
    }
    addSums(group, sums)
    if (held !== undefined) group.held = add(group.held, held)
  }

  /** Gives the rows by day if they have one, and then with the dearest first. */
  finish(limit: number): Pick<SpendReport, 'rows' | 'omitted' | 'total'> {
    const total = { ...emptySums(), held: '0' }
    const ranked = [...this.groups.values()].map((group) => {
      addSums(total, group)
      total.held = String(add(total.held, group.held))
      return { group, day: group.labels.day ?? '', usd: Number(group.spend.usd ?? 0) }
    })
    ranked.sort(
      (a, b) => Number(a.day > b.day) - Number(a.day < b.day) || b.usd - a.usd || b.group.calls - a.group.calls,
    )
    const rows = ranked.slice(0, limit).map(({ group }) => ({ ...group.labels, ...figuresOf(group) }))
    return { rows, omitted: ranked.length - rows.length, total: figuresOf(total) }
  }
}

function figuresOf({ spend, held, calls, unreported, tokens: byKind }: Omit<SpendGroup, 'labels'>): SpendFigures {
  const { usd = 0, tokens = 0, ...other } = spend
  return {
    usd: String(usd),
    held: String(held),
    calls,
    unreported,
    tokens: Number(tokens),
    tokens_by_kind: byKind,
    other,
  }
}

/** Writes dollars for people: in cents, or in two significant digits if they come to less than ten cents. */
export function dollars(amount: Amount): string {
  const value = Number(amount)
  const digits = value > 0 && value < 0.1 ? { maximumSignificantDigits: 2, minimumSignificantDigits: 2 } : {}
  return value.toLocaleString('en-US', { style: 'currency', currency: 'USD', ...digits })
}
