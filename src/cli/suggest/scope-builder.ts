import type { Address } from '../../grants/operation.js'
import { CompiledScope, SCOPE_KINDS, type Scope } from '../../grants/scope/scope.js'
import { REDACTED } from '../../redaction/redactor.js'
import { addressOf } from '../check/samples.js'

/** Past this many paths on one host, they are replaced by the directories that they share. */
const MAX_PATHS_PER_HOST = 8
/** These bound the size of a suggestion, whatever the agent asked for. Both are round guesses. */
const MAX_PATTERNS = 1000
const MAX_PATTERN_LENGTH = 2000

/** Builds the narrowest scope that covers some addresses and is still short enough for a person to read. */
export class ScopeBuilder {
  /** The paths to cover, by kind and then by what comes before the path: a host, an API, or a tool's whole name. */
  private readonly paths = new Map(SCOPE_KINDS.map((kind) => [kind, new Map<string, Set<string>>()]))
  private readonly bound: CompiledScope | undefined
  private size = 0

  /** Paths are never merged into a directory that lies outside `bound`. */
  constructor(bound: Scope | undefined) {
    this.bound = bound && new CompiledScope(bound)
  }

  /**
   * Returns false if the address cannot be a pattern. The agent chose it, so a `*` in it must not become a wildcard.
   */
  add(address: Address): boolean {
    const [head, path] = split(address)
    const heads = this.paths.get(address.kind)
    if (heads === undefined || /\*|%2a/i.test(head + path) || (head + path).length > MAX_PATTERN_LENGTH) return false
    const known = [...(heads.get(head) ?? [])]
    if (known.some((prefix) => covers(prefix, path))) return true
    if (this.size >= MAX_PATTERNS) return false
    const paths = this.mergePaths(address.kind, head, [...known.filter((other) => !covers(path, other)), path])
    heads.set(head, new Set(paths))
    this.size += paths.length - known.length
    return true
  }

  build(): Scope {
    const patterns = [...this.paths].map(([kind, heads]): [string, string[]] => [
      kind,
      [...heads].flatMap(([head, paths]) => [...paths].map((path) => head + path)).sort(),
    ])
    return Object.fromEntries(patterns.filter(([, some]) => some.length > 0))
  }

  /** Replaces paths by the deepest directory that holds several of them, until few enough are left. */
  private mergePaths(kind: Address['kind'], head: string, paths: string[]): string[] {
    if (paths.length <= MAX_PATHS_PER_HOST) return paths
    const directories = [...new Set(paths.flatMap(directoriesOf))].sort(
      (a, b) => b.split('/').length - a.split('/').length,
    )
    const shared = directories.find((directory) => {
      const address = addressOf(kind, head + directory)
      const allowed = address !== undefined && (this.bound?.coversAddress(address) ?? 'inside') === 'inside'
      return allowed && paths.filter((path) => covers(directory, path)).length > 1
    })
    return shared === undefined
      ? paths
      : this.mergePaths(kind, head, [...paths.filter((path) => !covers(shared, path)), shared])
  }
}

function split(address: Address): [head: string, path: string] {
  if ('name' in address) return [address.name, '']
  // What the ledger has redacted is not known, so the path ends before it.
  const { raw } = address.path
  const path = raw.includes(REDACTED) ? raw.slice(0, raw.lastIndexOf('/', raw.indexOf(REDACTED)) + 1) : raw
  if (address.kind === 'paths') return ['', path]
  if (address.kind === 'apis') return [address.api, path]
  const { scheme, host, port } = address.origin
  return [new URL(`${scheme}://${host}:${port}`).origin, path]
}

function covers(prefix: string, path: string): boolean {
  return path === prefix || path.startsWith(prefix.endsWith('/') ? prefix : `${prefix}/`)
}

function directoriesOf(path: string): string[] {
  return [...path.matchAll(/\//g)].map(({ index }) => path.slice(0, index + 1))
}
