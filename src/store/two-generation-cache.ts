/** What has not been used for one to two such spans is forgotten. */
const SPAN_MS = 60_000

interface Slot<V> {
  value: V
  weight: number
}

/**
 * A cache that holds what is in use and little else. A value moves to the young generation when it is read, and `trim`
 * forgets the old one. Unlike in an LRU list, a hit writes nothing.
 */
export class TwoGenerationCache<V> {
  private young = new Map<string, Slot<V>>()
  private old = new Map<string, Slot<V>>()
  private weight = 0
  private bornAt = performance.now()

  /** `maxWeight` is of one generation. */
  constructor(private readonly maxWeight: number) {}

  /** The value and its weight, or undefined if the key is not there. */
  find(key: string): Readonly<Slot<V>> | undefined {
    const young = this.young.get(key)
    const old = young === undefined ? this.old.get(key) : undefined
    if (old !== undefined) this.set(key, old.value, old.weight)
    return young ?? old
  }

  set(key: string, value: V, weight: number): void {
    const slot = this.young.get(key)
    this.weight += weight - (slot?.weight ?? 0)
    if (slot === undefined) {
      this.young.set(key, { value, weight })
      return
    }
    slot.value = value
    slot.weight = weight
  }

  /** Nothing is forgotten but here, and nothing that was used since the call before. */
  trim(): void {
    if (this.weight < this.maxWeight && performance.now() < this.bornAt + SPAN_MS) return
    this.old = this.young
    this.young = new Map()
    this.weight = 0
    this.bornAt = performance.now()
  }
}
