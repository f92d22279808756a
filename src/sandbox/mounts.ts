import { existsSync, realpathSync, statSync } from 'node:fs'
import { dirname } from 'node:path'

/** `private`: empty, writable, and gone after the run. `hidden`: empty, and nothing below it can be shown. */
export type Access = 'read' | 'write' | 'private' | 'hidden'

/** What a sandbox sees of each path. The rule for the nearest directory above a path holds for it. */
export class Mounts {
  private readonly rules = new Map<string, Access>([['/', 'read']])
  private readonly pinned = new Set<string>()

  /** A path that does not exist is passed over. */
  set(path: string, access: Access): void {
    if (existsSync(path)) this.rules.set(realpathSync(path), access)
  }

  /** Makes a path read-only or hidden if it is in sight, without bringing it into sight if it is not. */
  restrict(path: string, access: 'read' | 'hidden'): void {
    if (!existsSync(path)) return
    const real = realpathSync(path)
    if (!this.shows(real) || this.accessTo(real) === access) return
    this.pinAbove(real)
    this.rules.set(real, access)
  }

  /** A mount point cannot be renamed, so nobody can move a directory aside and put their own in its place. */
  pinAbove(real: string): void {
    for (const above of ancestors(real).slice(1)) this.pinned.add(above)
  }

  /** Brings into sight, to read, the entry of a private directory that `path` is in. Gives that entry, if it does. */
  reveal(path: string): string[] {
    if (!existsSync(path)) return []
    const real = realpathSync(path)
    const entry = ancestors(real).find((each) => this.rules.get(dirname(each)) === 'private')
    if (entry === undefined || this.accessTo(real) !== 'private' || this.rules.has(entry)) return []
    this.rules.set(entry, 'read')
    return [entry]
  }

  accessTo(real: string): Access {
    const along = ancestors(real).flatMap((path) => this.rules.get(path) ?? [])
    return along.includes('hidden') ? 'hidden' : (along[0] ?? 'read')
  }

  shows(real: string): boolean {
    return ['read', 'write'].includes(this.accessTo(real))
  }

  /** For bubblewrap, outer mounts first. */
  arguments(): string[] {
    const pins = [...this.pinned].filter((path) => this.accessTo(path) === 'write')
    const all = new Map([...this.rules, ...pins.map((path): [string, Access] => [path, 'write'])])
    const rules = [...all].filter(([path]) => this.accessTo(dirname(path)) !== 'hidden')
    return rules
      .sort(([a], [b]) => a.length - b.length)
      .flatMap(([path, access]) => {
        if (path === '/')
          return [access === 'write' ? '--bind' : '--ro-bind', '/', '/', '--dev', '/dev', '--proc', '/proc']
        if (access === 'read') return ['--ro-bind-try', path, path]
        if (access === 'write') return ['--bind', path, path]
        if (access === 'private') return ['--tmpfs', path]
        const isDirectory = statSync(path, { throwIfNoEntry: false })?.isDirectory()
        if (isDirectory === undefined) return []
        return isDirectory ? ['--tmpfs', path, '--remount-ro', path] : ['--ro-bind', '/dev/null', path]
      })
  }
}

/** The path itself first, and `/` last. */
export function ancestors(path: string): string[] {
  return dirname(path) === path ? [path] : [path, ...ancestors(dirname(path))]
}

export function isWithin(path: string, directory: string): boolean {
  return ancestors(path).includes(directory)
}
