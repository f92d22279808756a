interface QueueBranch<T> {
  size: number
  /** In the order of their turns. */
  branches: Map<string, QueueBranch<T>>
  items: Set<T>
}

/**
 * A queue in which owners take turns. An owner is a path, all of one length, and turns are taken at each level: a job
 * that splits into a thousand tasks still has one turn among the other jobs.
 */
export class FairQueue<T extends { readonly owner: readonly string[] }> {
  private readonly root: QueueBranch<T> = newBranch()

  get size(): number {
    return this.root.size
  }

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

  /** How many of the items now queued would go before one that `owner` added. */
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
