// Bytes are one use of a draw's reservations. Nobody knows in advance how many a request will move, so the draw
// reserves a first block, top-ups reserve more blocks as the body flows, and the settle returns what did not move.
import type { Amounts } from '../grants/meters/amount.js'
import type { Meter } from '../grants/meters/check.js'
import { amountLeft } from '../grants/meters/meter.js'
import type { ActiveRequest } from './active-requests.js'

/**
 * The most that a draw reserves. It is a round guess at a size that most requests fit in, so that they need no top-up.
 */
const FIRST_BLOCK_BYTES = 64 * 1024
/** The most that a top-up reserves beyond its need, and so the most that a crash wastes. It is a round guess. */
const MAX_BLOCK_BYTES = 8 * 2 ** 20
/** A block is at most what is left divided by this, so that streams that have only begun do not starve each other. */
const BLOCK_DIVISOR = 16

/** What a byte counter needs of its draw. */
interface Reserver {
  topUp(needed: Amounts, withSpare: (meters: readonly Meter[]) => Amounts): Promise<Amounts | undefined>
}

/** Adds the first block of bytes to a draw's cost, if any of its meters limits bytes. */
export function withFirstBlock(cost: Amounts, meters: readonly Meter[]): Amounts {
  const room = bytesLeft(meters)
  if (room === Infinity) return cost
  return Object.assign({}, cost, { bytes: Math.min(FIRST_BLOCK_BYTES, Math.ceil(room / BLOCK_DIVISOR)) })
}

/** Counts the body bytes of one request. If a meter limits bytes, `moved` never exceeds `reserved`. */
export class ByteCounter {
  moved = 0
  /** The top-up in progress; there is one at a time. One that has failed stays here, so that no later bytes pass. */
  pendingTopUp: Promise<boolean> | undefined

  /** `reserved` starts as the draw's first block, which is 0 if no meter limits bytes. */
  constructor(
    private readonly draw: Reserver,
    private readonly active: ActiveRequest,
    public reserved: number,
  ) {}

  get isMetered(): boolean {
    return this.reserved > 0
  }

  count(bytes: number): true | Promise<boolean> {
    const covered = this.reserve(bytes)
    if (covered !== true) return covered.then((enough) => enough && this.count(bytes))
    this.moved += bytes
    return true
  }

  reserve(bytes: number): true | Promise<boolean> {
    const { paused } = this.active
    if (paused !== undefined) return paused.then((resumed) => resumed && this.reserve(bytes))
    if (!this.isMetered || this.moved + bytes <= this.reserved) return true
    this.pendingTopUp ??= this.reserveBlock(this.moved + bytes - this.reserved)
    return this.pendingTopUp.then((enough) => enough && this.reserve(bytes))
  }

  /** Reserves `needed` bytes and a spare block. The block grows with the stream, so a long one needs few commits. */
  private async reserveBlock(needed: number): Promise<boolean> {
    const block = Math.min(Math.max(this.reserved, FIRST_BLOCK_BYTES), MAX_BLOCK_BYTES)
    const cost = await this.draw.topUp({ bytes: needed }, (meters) => {
      const share = Math.floor((bytesLeft(meters) - needed) / BLOCK_DIVISOR)
      return { bytes: needed + Math.min(share, block) }
    })
    if (cost === undefined) return false
    this.reserved += Number(cost.bytes)
    this.pendingTopUp = undefined
    return true
  }
}

function bytesLeft(meters: readonly Meter[]): number {
  let least = Infinity
  for (const { quota, usage } of meters) {
    if (quota.totals.bytes !== undefined) least = Math.min(least, Number(amountLeft(quota, usage, 'bytes')))
  }
  return least
}
