/** A generation lasts this long at most, so an unused value is dropped after one to two minutes. */
const GENERATION_MS = 60_000

interface Slot<V> {
  value: V
  weight: number
}

/**
 * A cache that holds what is in use and little else. A value moves to the young generation when it is read, and `trim`
 * drops the old generation. Unlike in an LRU list, a hit writes nothing.
 */
export class TwoGenerationCache<V> {
  private young = new Map<string, Slot<V>>()
  private old = new Map<string, Slot<V>>()
  private weight = 0
  private generationStartedAt = performance.now()

  /** `maxWeight` limits one generation, so the cache may hold twice as much. */
  constructor(private readonly maxWeight: number) {}

  /** The value and its weight, or undefined if the key is not there. */
  find(key: string): Readonly<Slot<V>> | undefined {
    const young = this.young.get(key)
    const old = young === undefined ? this.old.get(key) : undefined
    if (old !== undefined) this.setWithoutTrim(key, old.value, old.weight)
    return young ?? old
  }

  /** Stores a value, and keeps the cache within its bounds. */
  set(key: string, value: V, weight: number): void {
    this.trim()
    this.setWithoutTrim(key, value, weight)
  }

  /** Stores a value and drops nothing. The caller must call `trim` when it is safe to lose values. */
  setWithoutTrim(key: string, value: V, weight: number): void {
    const slot = this.young.get(key)
    this.weight += weight - (slot?.weight ?? 0)
    if (slot === undefined) {
      this.young.set(key, { value, weight })
      return
    }
    slot.value = value
    slot.weight = weight
  }

  /** Starts a new generation if the young one is full or too old. A value used since the last trim is always kept. */
  trim(): void {
    if (this.weight < this.maxWeight && performance.now() < this.generationStartedAt + GENERATION_MS) return
    this.old = this.young
    this.young = new Map()
    this.weight = 0
    this.generationStartedAt = performance.now()
  }
}
