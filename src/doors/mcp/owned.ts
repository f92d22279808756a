import { LRUCache } from 'lru-cache'

export interface Bounds {
  total: number
  perGrant: number
  ttl_ms?: number
}

interface Entry<V> {
  grant: string
  value: V
}

/**
 * Things that belong to a grant and that no other grant can find. A grant at its own bound loses its own least
 * recently used, so one runaway does not push out the rest.
 */
export class Owned<V> {
  private readonly entries: LRUCache<string, Entry<V>>
  private readonly keys = new Map<string, Set<string>>()
  private readonly perGrant: number

  /** `dropped` is called however a value goes. */
  constructor({ total, perGrant, ttl_ms }: Bounds, dropped: (value: V) => void) {
    this.perGrant = perGrant
    this.entries = new LRUCache({
      max: total,
      ttl: ttl_ms,
      ttlAutopurge: ttl_ms !== undefined,
      dispose: ({ grant }, key) => {
        const keys = this.keys.get(grant)
        if (keys?.delete(key) && keys.size === 0) this.keys.delete(grant)
      },
      disposeAfter: ({ value }) => dropped(value),
    })
  }

  get(grant: string, id: string): V | undefined {
    const key = `${grant} ${id}`
    const entry = this.entries.get(key)
    const keys = this.keys.get(grant)
    if (keys?.delete(key)) keys.add(key)
    return entry?.value
  }

  set(grant: string, id: string, value: V): void {
    const key = `${grant} ${id}`
    this.entries.set(key, { grant, value })
    const keys = this.keys.get(grant) ?? new Set()
    this.keys.set(grant, keys.add(key))
    const [oldest] = keys
    if (oldest !== undefined && keys.size > this.perGrant) this.entries.delete(oldest)
  }

  delete(grant: string, id: string): void {
    this.entries.delete(`${grant} ${id}`)
  }

  of(grant: string): V[] {
    return [...(this.keys.get(grant) ?? [])].flatMap((key) => this.entries.peek(key)?.value ?? [])
  }

  clear(): void {
    this.entries.clear()
  }
}
