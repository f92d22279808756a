/**
 * A set of things that come and go with every request. A `Set` or `Map` replaces its table every few changes, and each
 * old table points at the next, so V8 would keep, and promote, every request that had ever been in one.
 */
export class Roster<T extends { place: number }> {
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

  add(member: T): void {
    member.place = this.members.push(member) - 1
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
