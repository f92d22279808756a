interface QueueBranch<T> {
  size: number
  /** The branches one level down, in the order in which they will be served. */
  branches: Map<string, QueueBranch<T>>
  items: Set<T>
}

/**
 * A queue that serves its owners round robin. An owner is a path, such as a job and a task within it, and all paths
 * have the same length. The rotation happens at each level, so a job that splits into a thousand tasks still gets the
 * same share as each other job.
 */
export class FairQueue<T extends { readonly owner: readonly string[] }> {
  private readonly root: QueueBranch<T> = newBranch()

  get size(): number {
    return this.root.size
  }

  /** The number of items under one top-level owner. */
  sizeOf(name: string): number {
    return this.root.branches.get(name)?.size ?? 0
  }

  add(item: T): void {
    let branch = this.root
    branch.size++
    for (const name of item.owner) {
      const next = branch.branches.get(name) ?? newBranch()
      branch.branches.set(name, next)
      branch = next
      branch.size++
    }
    branch.items.add(item)
  }

  /** Takes the next item, and sends its owner to the back at every level. */
  shift(): T | undefined {
    let branch = this.root
    while (branch.items.size === 0) {
      const [first] = branch.branches
      if (first === undefined) return undefined
      branch.branches.delete(first[0])
      branch.branches.set(...first)
      branch = first[1]
    }
    const [item] = branch.items
    if (item !== undefined) this.delete(item)
    return item
  }

  delete(item: T): boolean {
    return remove(this.root, item, 0)
  }

  /** The number of queued items that would be served before a new item of this owner. */
  ahead(owner: readonly string[]): number {
    return countAhead(this.root, owner, 0)
  }
}

function newBranch<T>(): QueueBranch<T> {
  return { size: 0, branches: new Map(), items: new Set() }
}

function remove<T extends { readonly owner: readonly string[] }>(
  branch: QueueBranch<T>,
  item: T,
  depth: number,
): boolean {
  const name = item.owner[depth]
  if (name === undefined) {
    if (!branch.items.delete(item)) return false
  } else {
    const next = branch.branches.get(name)
    if (next === undefined || !remove(next, item, depth + 1)) return false
    if (next.size === 0) branch.branches.delete(name)
  }
  branch.size--
  return true
}

/**
 * While the owner's `rounds` earlier items are served, each other branch is served as often. A branch that comes before
 * the owner's in the rotation is served once more.
 */
function countAhead<T>(branch: QueueBranch<T>, owner: readonly string[], depth: number): number {
  const name = owner[depth]
  if (name === undefined) return branch.size
  const own = branch.branches.get(name)
  const rounds = own === undefined ? 0 : countAhead(own, owner, depth + 1)
  let ahead = rounds
  let turnsEach = rounds + 1
  for (const other of branch.branches.values()) {
    if (other === own) turnsEach = rounds
    else ahead += Math.min(other.size, turnsEach)
  }
  return ahead
}
