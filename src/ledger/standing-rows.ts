import type { Entry } from './entry.js'

/** What the entries say of one user or bar. */
export interface Standing {
  /** How many more times it was added than removed. */
  count: number
  /** The time of its latest entry, and whether that added it. */
  time: string
  added: boolean
}

/**
 * Follows which users and bars exist, by the keys of their rows. A MAC shows that a row was changed, but not that it was
 * deleted or that a deleted one was put back. The count does not depend on clocks, and the latest entry lets an operator
 * repair a row by adding or removing it again, so a row passes if it agrees with either.
 */
export class StandingRows {
  private readonly rows: Map<string, Standing>

  constructor(saved: [string, Standing][]) {
    this.rows = new Map(saved)
  }

  save(): [string, Standing][] {
    return [...this.rows]
  }

  apply({ time = '', event, action, workload, data }: Entry): void {
    if (event === 'user' && (action === 'add' || action === 'remove')) {
      this.change(`user/${data?.name}`, time, action === 'add')
    } else if (event === 'bar' || event === 'lift') {
      const name = workload === undefined ? `subject ${data?.subject}` : `workload ${workload}`
      this.change(`bar/${name}`, time, event === 'bar')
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

  private change(key: string, time: string, added: boolean): void {
    const known = this.rows.get(key)
    const latest = known !== undefined && known.time > time ? known : { time, added }
    this.rows.set(key, { ...latest, count: (known?.count ?? 0) + (added ? 1 : -1) })
  }
}
