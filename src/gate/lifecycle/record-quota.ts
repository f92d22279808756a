// Child grants, approvals and renewals cost no budget, so what a tree can have recorded of them is bounded here.
import { Refusal } from '../../grants/refusal.js'
import { type Key, Table, type Tx } from '../../store/store.js'

const DAY_MS = 86_400_000
const MAX_BYTES_A_DAY = 256 * 2 ** 20
/** About what the rows and entries of one record take, besides the text that it brings. */
const RECORD_BYTES = 2048

interface RecordQuotaUsage {
  bytes: number
  /** The end of the UTC day that they were counted in. */
  until: number
}

/** By root grant, or by a contract's subject. */
const PAPERWORK = new Table<RecordQuotaUsage>('paperwork')

export function recordQuotaKey(tree: string): Key<RecordQuotaUsage> {
  return PAPERWORK.key(tree)
}

/** Counts one record with `size` characters of text, unless that would pass the limit. So it is a step's last check. */
export function chargeRecordQuota(tx: Tx, tree: string, size: number): Refusal | undefined {
  const until = (Math.floor(tx.now / DAY_MS) + 1) * DAY_MS
  const counted = tx.get(recordQuotaKey(tree))
  const bytes = (counted?.until === until ? counted.bytes : 0) + RECORD_BYTES + size
  if (bytes > MAX_BYTES_A_DAY) {
    const limit = `${MAX_BYTES_A_DAY / 2 ** 20} MiB`
    const detail = `This job's delegations, approvals and renewals have filled the limit of ${limit} for one day.`
    return new Refusal('rate_limited', detail, { meter: 'paperwork', retry_after_ms: until - tx.now })
  }
  tx.put(recordQuotaKey(tree), { bytes, until }, until)
  return undefined
}
