/** Most draws are settled within this many entries. It is a power of two, and otherwise a round guess. */
const SLOTS = 4096

/**
 * The unsettled draws of one chain, by their numbers. A `Map` that gains and loses a member with every request makes
 * the garbage collector keep them all for long, as `async/indexed-set.ts` explains. So a draw has a slot in an array,
 * and moves to a map only if it is still open when a later draw needs that slot.
 */
export class OpenDraws<V> {
  private readonly seqs = new Float64Array(SLOTS).fill(Number.NaN)
  private readonly values = new Array<V | undefined>(SLOTS).fill(undefined)
  private readonly older = new Map<number, V>()

  get(seq: number): V | undefined {
    const slot = seq & (SLOTS - 1)
    return this.seqs[slot] === seq ? this.values[slot] : this.older.get(seq)
  }

  add(seq: number, value: V): void {
    const slot = seq & (SLOTS - 1)
    const occupant = this.values[slot]
    if (occupant !== undefined) this.older.set(this.seqs[slot] ?? 0, occupant)
    this.seqs[slot] = seq
    this.values[slot] = value
  }

  delete(seq: number): void {
    const slot = seq & (SLOTS - 1)
    if (this.seqs[slot] === seq) this.values[slot] = undefined
    else this.older.delete(seq)
  }

  /** The draws with their numbers, the oldest first. */
  all(): [number, V][] {
    const all = [...this.older]
    for (let slot = 0; slot < SLOTS; slot++) {
      const value = this.values[slot]
      if (value !== undefined) all.push([this.seqs[slot] ?? 0, value])
    }
    return all.sort((a, b) => a[0] - b[0])
  }
}
