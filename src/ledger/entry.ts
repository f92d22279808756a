import type { Evidence } from '../grants/attestation/attestation.js'
import type { Amounts } from '../grants/meters/amount.js'
import type { Class, Door } from '../grants/operation.js'
import type { Code } from '../grants/refusal.js'
import type { Terms } from '../grants/terms.js'

export type Event =
  | 'issue'
  | 'draw'
  | 'top_up'
  | 'settle'
  | 'refuse'
  | 'ask'
  | 'approve'
  | 'deny'
  | 'renew'
  | 'raise'
  | 'step_down'
  | 'revoke'
  | 'bar'
  | 'lift'
  | 'user'
  | 'note'

/** `error`: it was answered, with a failure. `cut`: ended by us or by the client. `broken`: the reply broke off. */
export type Result = 'ok' | 'error' | 'cut' | 'broken' | 'not_sent' | 'unknown'

/** An allowance that a draw counted in: `[grant, allowance, period]`. */
export type Drawn = [string, string, number]

/** The periods and the pool window that a draw or a top-up counted in. */
export interface Placement {
  /** The allowance's period, if past the first. A `renew` has it too. */
  period?: number
  /** Where else it counted, from the parent up. */
  via?: Drawn[]
  /** The pool, and the end of its window. */
  pool?: [string, number]
}

/** Amounts that one request took, or gives back, in one placement. */
export interface Reservation extends Placement {
  cost: Amounts
}

/** One line of the ledger. Each event uses the fields that concern it. */
export interface Entry extends Placement {
  /** Set by the store, from its own clock. */
  time?: string
  event: Event
  grant?: string
  /** The top of the grant's tree, for a child. */
  root?: string
  agent?: string
  task?: string
  workload?: string
  door?: Door
  allowance?: string
  class?: Class
  operation?: string
  target?: string
  host?: string
  args?: unknown
  cost?: Amounts
  remaining?: Amounts
  attestation?: Evidence[]
  code?: Code
  meter?: string
  detail?: string
  /** How many refusals this entry stands for, if more than one. */
  count?: number
  /** refuse: the request passed all the same, at a site in `mode: observe`. */
  observed?: true

  /** draw: what tells a repeat of an irreversible call. */
  digest?: string

  /** settle, top_up: the id of the draw. */
  draw?: string
  outcome?: Result
  status?: number
  bytes?: number
  /** settle: the bytes that had been drawn ahead. */
  held?: number
  /** settle: what a request that drew ahead did not use, by the placement that it goes back to. */
  returned?: Reservation[]
  duration_ms?: number
  cache?: string
  dedupe_key?: string

  /** The user who did it, or `holder`. */
  by?: string
  reason?: string
  approval?: string
  signature?: string
  action?: string
  profile?: string
  purpose?: string
  parent?: string
  terms?: Terms
  config?: string
  expires_at?: string
  transient?: true
  /** issue, and each change to what a grant allows: how many changes it has had, and a digest of it as it now is. */
  revision?: number
  fingerprint?: string
  /** What has no field of its own. */
  data?: Record<string, unknown>
}

/** An entry as it is read back. Its id is its place: `CHAIN.NUMBER`. */
export interface Recorded extends Entry {
  id: string
  time: string
}

export function entryId(chain: number, seq: number): string {
  return `${chain}.${seq}`
}

export function placeOf(id: string): { chain: number; seq: number } {
  const dot = id.indexOf('.')
  return { chain: Number(id.slice(0, dot)), seq: Number(id.slice(dot + 1)) }
}

/** Every allowance that a draw counted in, its own first, with the periods of `placement`. */
export function linesDrawn(draw: Entry, { period = 0, via }: Placement = draw): Drawn[] {
  const own: Drawn = [draw.grant ?? '', draw.allowance ?? '', period]
  return via === undefined ? [own] : [own, ...via]
}

export const SEARCHABLE = ['grant', 'root', 'agent', 'task', 'workload', 'host', 'code', 'event', 'door'] as const

/** All parts must match. `root` takes in the root grant itself; `since` and `until` are epoch milliseconds. */
export type Filter = Partial<Record<(typeof SEARCHABLE)[number], string>> & { since?: number; until?: number }

/** The names that find a host: itself, itself without its port, and each domain that it is under. */
export function hostNames(host: string | undefined): string[] {
  if (host === undefined) return []
  const labels = host.replace(/:\d+$/, '').split('.')
  return [host, ...labels.map((_, index) => labels.slice(index).join('.'))]
}

export function matches(entry: Recorded, filter: Filter): boolean {
  if (filter.since !== undefined && Date.parse(entry.time) < filter.since) return false
  if (filter.until !== undefined && Date.parse(entry.time) > filter.until) return false
  return SEARCHABLE.every((field) => {
    if (field === 'host' && filter.host !== undefined) return hostNames(entry.host).includes(filter.host)
    const value = field === 'root' ? (entry.root ?? entry.grant) : entry[field]
    return filter[field] === undefined || filter[field] === value
  })
}
