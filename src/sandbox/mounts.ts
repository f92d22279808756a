import { existsSync, realpathSync } from 'node:fs'
import { dirname } from 'node:path'

/**
 * What a sandbox can do with a path. A `private` path is empty and writable, and is gone after the run. A `hidden` path
 * is empty, and nothing below it can be shown.
 */
export type PathAccess = 'read' | 'write' | 'private' | 'hidden'

/** The access that a sandbox has to each path. A path with no rule follows the nearest directory above it with one. */
export class Mounts {
  private readonly rules = new Map<string, PathAccess>([['/', 'read']])
  private readonly pinned = new Set<string>()

  /** Gives a path this access, if the path exists. */
  set(path: string, access: PathAccess): void {
    if (existsSync(path)) this.rules.set(realpathSync(path), access)
  }

  /** Makes a visible path read-only or hidden. A path that is not visible stays so. */
  restrict(path: string, access: 'read' | 'hidden'): void {
    if (!existsSync(path)) return
    const real = realpathSync(path)
    if (!this.shows(real) || this.accessTo(real) === access) return
    this.pinAbove(real)
    this.rules.set(real, access)
  }

  /**
   * Makes a mount point of each writable directory above a path. A mount point cannot be renamed, so the agent cannot
   * move the directory aside and put its own in its place.
   */
  pinAbove(real: string): void {
    for (const above of ancestors(real).slice(1)) this.pinned.add(above)
  }

  /** If `path` lies in a private directory, shows the entry that holds it, read-only, and returns that entry. */
  reveal(path: string): string[] {
    if (!existsSync(path)) return []
    const real = realpathSync(path)
    const entry = ancestors(real).find((each) => this.rules.get(dirname(each)) === 'private')
    if (entry === undefined || this.accessTo(real) !== 'private' || this.rules.has(entry)) return []
    this.rules.set(entry, 'read')
    return [entry]
  }

  accessTo(real: string): PathAccess {
    const along = ancestors(real).flatMap((path) => this.rules.get(path) ?? [])
    return along.includes('hidden') ? 'hidden' : (along[0] ?? 'read')
  }

  shows(real: string): boolean {
    return ['read', 'write'].includes(this.accessTo(real))
  }

  /** The pinned directories below the root, outermost first. */
  pins(): string[] {
    return [...this.pinned].filter((path) => path !== '/').sort((a, b) => a.length - b.length)
  }

  /** Lists the mounts in the order in which they must be made. */
  outermostFirst(pins: Iterable<string> = this.pinned): [string, PathAccess][] {
    const all = new Map(this.rules)
    for (const path of pins) if (this.accessTo(path) === 'write') all.set(path, 'write')
    return [...all]
      .filter(([path]) => this.accessTo(dirname(path)) !== 'hidden')
      .sort(([a], [b]) => a.length - b.length)
  }
}

/** Lists a path and the directories above it, ending with `/`. */
export function ancestors(path: string): string[] {
  return dirname(path) === path ? [path] : [path, ...ancestors(dirname(path))]
}

/** Whether `path` is `directory` or lies below it. */
export function isWithin(path: string, directory: string): boolean {
  return ancestors(path).includes(directory)
}
