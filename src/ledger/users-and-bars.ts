import { hash } from 'node:crypto'
import type { Entry } from './entry.js'

/** What the entries say of one user or bar. */
export interface RowHistory {
  /** How many more times it was added than removed. */
  count: number
  /** The time of its latest entry, and whether that added it. */
  time: string
  added: boolean
  /** A digest of what that entry let the user do. */
  authority?: string
}

/** The fields that say what a user may do. Their row has them, and so has the `data` of the entry that added them. */
export type Authority = Partial<Record<'roles' | 'groups' | 'profiles' | 'key', unknown>>

/**
 * Follows which users and bars exist, by the keys of their rows. A MAC shows that a row was changed, but not that it was
 * deleted or that a deleted one was put back. The count does not depend on clocks, and the latest entry lets an operator
 * repair a row by adding or removing it again, so a row passes if it agrees with either.
 */
export class UsersAndBars {
  private readonly rows: Map<string, RowHistory>

  constructor(saved: [string, RowHistory][]) {
    this.rows = new Map(saved)
  }

  save(): [string, RowHistory][] {
    return [...this.rows]
  }

  apply({ time = '', event, action, workload, data }: Entry): void {
    if (event === 'user' && (action === 'add' || action === 'remove')) {
      this.change(`user/${data?.name}`, { time, added: action === 'add', authority: digestOf(data ?? {}) })
    } else if (event === 'bar' || event === 'lift') {
      const name = workload === undefined ? `subject ${data?.subject}` : `workload ${workload}`
      this.change(`bar/${name}`, { time, added: event === 'bar' })
    }
  }

  /** Says how the stored rows of users and bars differ from the ledger, if they do. */
  check(keys: ReadonlySet<string>): string | undefined {
    for (const key of new Set([...keys, ...this.rows.keys()])) {
      const { count = 0, added = false } = this.rows.get(key) ?? {}
      if (keys.has(key) && count <= 0 && !added) return `the store has the row ${key}, which the ledger says is gone`
      if (!keys.has(key) && count > 0 && added) return `the row ${key} was deleted, which the ledger does not record`
    }
    return undefined
  }

  /** Says if a user's row is not the one that they were last added with. */
  checkUser(key: string, user: Authority): string | undefined {
    const latest = this.rows.get(key)
    if (!latest?.added || latest.authority === digestOf(user)) return undefined
    return `the row ${key} has other roles, groups, profiles or another key than the ledger last gave that user`
  }

  private change(key: string, change: Omit<RowHistory, 'count'>): void {
    const known = this.rows.get(key)
    const latest = known !== undefined && known.time > change.time ? known : change
    this.rows.set(key, { ...latest, count: (known?.count ?? 0) + (change.added ? 1 : -1) })
  }
}

function digestOf({ roles, groups, profiles, key }: Authority): string {
  return hash('sha256', JSON.stringify([roles, groups, profiles, key]), 'base64url')
}
