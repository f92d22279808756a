// Collections of what comes and goes with every request. A `Set` or `Map` replaces its table every few changes, and
// each old table points at the next, so V8 would keep, and promote, every request that had ever been in one.

/** A set, in no order, whose members know their place in it. */
export class IndexedSet<T extends { place: number }> {
  private readonly members: T[] = []

  get size(): number {
    return this.members.length
  }

  /** A copy, which may be walked while members leave. */
  all(): T[] {
    return this.members.slice()
  }

  has(member: T): boolean {
    return this.members[member.place] === member
  }

  add(member: T): T {
    member.place = this.members.push(member) - 1
    return member
  }

  /** False if it was not there. */
  delete(member: T): boolean {
    const last = this.has(member) ? this.members.pop() : undefined
    if (last !== undefined && last !== member) {
      last.place = member.place
      this.members[last.place] = last
    }
    return last !== undefined
  }
}

const RENEW_AFTER = 128

/** A map that breaks the chain of old tables by moving to a new `Map` now and then. */
export class RecycledMap<K, V> {
  private map = new Map<K, V>()
  private deleted = 0

  get(key: K): V | undefined {
    return this.map.get(key)
  }

  has(key: K): boolean {
    return this.map.has(key)
  }

  set(key: K, value: V): void {
    this.map.set(key, value)
  }

  delete(key: K): boolean {
    const found = this.map.delete(key)
    if (++this.deleted > RENEW_AFTER + this.map.size) {
      this.map = new Map(this.map)
      this.deleted = 0
    }
    return found
  }
}
