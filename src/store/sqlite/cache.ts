import type { RowSet } from '../batch.js'

/** Of one generation, in characters of JSON. */
const MAX_WEIGHT = 96_000_000
const ROW_OVERHEAD = 200

interface Slot {
  value: unknown
  weight: number
}

/**
 * The rows in use, which are the truth until they are committed. There are two generations: `trim` forgets the older,
 * and is called only between commits, so a changed row is never forgotten before it is stored.
 */
export class RowCache implements RowSet {
  private young = new Map<string, Slot>()
  private old = new Map<string, Slot>()
  private weight = 0

  constructor(private readonly load: (key: string) => string | undefined) {}

  get(key: string): unknown {
    return (this.young.get(key) ?? this.admit(key, this.old.get(key) ?? this.read(key))).value
  }

  set(key: string, value: unknown): void {
    const slot = this.young.get(key) ?? this.admit(key, { value, weight: ROW_OVERHEAD })
    slot.value = value
  }

  /** Notes the size of a row, which is known once it has been written out. Says whether it had one before. */
  weigh(key: string, json: string | null): boolean {
    const slot = this.young.get(key)
    if (slot === undefined) return false
    const stored = slot.weight > ROW_OVERHEAD
    const weight = ROW_OVERHEAD + (json?.length ?? 0)
    this.weight += weight - slot.weight
    slot.weight = weight
    return stored
  }

  trim(): void {
    if (this.weight < MAX_WEIGHT) return
    this.old = this.young
    this.young = new Map()
    this.weight = 0
  }

  private read(key: string): Slot {
    const json = this.load(key)
    return { value: json === undefined ? undefined : JSON.parse(json), weight: ROW_OVERHEAD + (json?.length ?? 0) }
  }

  private admit(key: string, slot: Slot): Slot {
    this.young.set(key, slot)
    this.weight += slot.weight
    return slot
  }
}
