import { randomUUID } from 'node:crypto'
import type { Connection } from './database.js'

/** In each statement that holds a lease, `$1` is the owner, `$2` the duration and `$3` the store's time. */
const NOW = '$3::bigint'

const takeWhere = (which: string): string => `
  UPDATE chains SET holder = $1, lease_until = ${NOW} + $2
  WHERE chain = (SELECT chain FROM chains WHERE ${which} ORDER BY chain LIMIT 1 FOR UPDATE SKIP LOCKED)
  RETURNING chain`

const TAKE_LAPSED = takeWhere(`lease_until < ${NOW}`)
const TAKE_UNUSED = takeWhere(`holder IS NULL OR lease_until < ${NOW}`)
const ADD = `
  INSERT INTO chains SELECT coalesce(max(chain), 0) + 1, $1, ${NOW} + $2 FROM chains
  ON CONFLICT DO NOTHING RETURNING chain`
const RENEW = `UPDATE chains SET lease_until = ${NOW} + $2 WHERE holder = $1 AND chain = $4 RETURNING chain`
const FREE = 'UPDATE chains SET holder = NULL, lease_until = NULL WHERE holder = $1 AND chain = $2'
const ABANDON = 'UPDATE chains SET lease_until = 0 WHERE holder = $1 AND chain = $2'

/** The right to write one chain. It lasts until someone else takes it, which they may once it has lapsed. */
export class Lease {
  readonly owner = randomUUID()
  /** The leased chain. It is undefined until one is taken, and once the lease is known to be lost. */
  chain: number | undefined
  /**
   * When the lease ends, on the monotonic clock. It counts from the request, so it is earlier than the end that others
   * see.
   */
  private heldUntil = 0

  constructor(
    private readonly database: Connection,
    private readonly durationMs: number,
    private readonly now: () => number,
  ) {}

  /** Whether the lease has run out, so that other nodes may have settled the draws of this chain. */
  get lapsed(): boolean {
    return performance.now() > this.heldUntil
  }

  /** Leases a chain that nobody uses, or else a new one. */
  async takeAny(): Promise<number> {
    for (;;) {
      const chain = (await this.acquire(TAKE_UNUSED)) ?? (await this.acquire(ADD))
      if (chain !== undefined) return chain
    }
  }

  /** Leases the chain of a node that has died or stalled, if there is one. */
  takeLapsed(): Promise<number | undefined> {
    return this.acquire(TAKE_LAPSED)
  }

  /**
   * Extends the lease, and returns the chain, or undefined if another node has taken it. The statement waits for any
   * commit to the chain that is under way, and is itself synced.
   */
  renew(): Promise<number | undefined> {
    return this.acquire(RENEW, this.chain ?? 0)
  }

  /** Gives the chain up. A chain with unsettled draws is left lapsed, so that the next node that looks settles them. */
  async release(settled: boolean): Promise<void> {
    await this.database.query(settled ? FREE : ABANDON, [this.owner, this.chain])
  }

  private async acquire(statement: string, ...more: number[]): Promise<number | undefined> {
    const askedAt = performance.now()
    const { rows } = await this.database.query(statement, [this.owner, this.durationMs, this.now(), ...more])
    this.chain = rows[0]?.chain
    this.heldUntil = this.chain === undefined ? 0 : askedAt + this.durationMs
    return this.chain
  }
}
