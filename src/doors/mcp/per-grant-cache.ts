import { LRUCache } from 'lru-cache'

export interface Bounds {
  total: number
  perGrant: number
  ttlMs?: number
}

interface OwnedEntry<V> {
  id: string
  grant: string
  value: V
  used: number
}

/**
 * Things that belong to a grant and that no other grant can find. A grant at its own bound loses its own least
 * recently used, so one runaway does not push out the rest. No two grants may use one id.
 */
export class PerGrantCache<V> {
  private readonly entries: LRUCache<string, OwnedEntry<V>>
  private readonly byGrant = new Map<string, Set<OwnedEntry<V>>>()
  private uses = 0

  /** `dropped` is called for a value that goes in any way but by `delete`. */
  constructor(
    private readonly bounds: Bounds,
    private readonly dropped: (value: V) => void,
  ) {
    this.entries = new LRUCache({
      max: bounds.total,
      ttl: bounds.ttlMs,
      ttlAutopurge: bounds.ttlMs !== undefined,
      disposeAfter: (entry, _id, reason) => {
        const own = this.byGrant.get(entry.grant)
        if (own?.delete(entry) && own.size === 0) this.byGrant.delete(entry.grant)
        if (reason !== 'delete') dropped(entry.value)
      },
    })
  }

  get all(): V[] {
    return [...this.entries.values()].map(({ value }) => value)
  }

  of(grant: string): V[] {
    return [...(this.byGrant.get(grant) ?? [])].map(({ value }) => value)
  }

  get(grant: string, id: string): V | undefined {
    const entry = this.entries.get(id)
    if (entry?.grant !== grant) return undefined
    entry.used = ++this.uses
    return entry.value
  }

  set(grant: string, id: string, value: V): void {
    const entry = { id, grant, value, used: ++this.uses }
    this.entries.set(id, entry)
    const own = this.byGrant.get(grant) ?? new Set()
    this.byGrant.set(grant, own.add(entry))
    if (own.size <= this.bounds.perGrant) return
    const oldest = [...own].reduce((a, b) => (a.used < b.used ? a : b))
    this.delete(oldest.id)
    this.dropped(oldest.value)
  }

  delete(id: string): void {
    this.entries.delete(id)
  }
}
