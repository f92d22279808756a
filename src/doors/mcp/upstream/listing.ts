import { tooManyValues } from '../../../grants/json.js'
import { joinedName } from '../protocol/names.js'
import { LISTS, type ListKind } from '../protocol/protocol.js'
import { fieldsOf, itemsOf, MAX_MEMBERS, stringOf, TooManyMembers } from '../protocol/raw-json.js'

/** One of a server's lists, as read at one time. It is immutable, so its indexes are built once, on first use. */
export class Listing {
  /** The JSON text of each entry, by name or URI, in the server's order. */
  readonly entries = new Map<string, string>()
  private byJoinedName: Map<string, string> | undefined
  private sorted: string[] | undefined

  /**
   * Each page is the text of an array. Invalid JSON throws, since it would spoil a list merged from several servers.
   */
  constructor(
    private readonly kind: ListKind,
    readonly pages: readonly string[],
  ) {
    for (const page of pages) for (const entry of itemsOf(page)) this.add(entry)
  }

  consistsOf(pages: readonly string[]): boolean {
    return pages.length === this.pages.length && pages.every((page, index) => page === this.pages[index])
  }

  /** The server's own name for an entry that `/mcp` lists as `joined`. If two names collide, the first wins. */
  originalName(server: string, joined: string): string | undefined {
    this.byJoinedName ??= new Map([...this.entries.keys()].reverse().map((name) => [joinedName(server, name), name]))
    return this.byJoinedName.get(joined)
  }

  /**
   * Scores the entry that best matches a URI. Among resources, only the URI's two neighbours in sort order can be best.
   */
  likeness(uri: string): number {
    this.sorted ??= [...this.entries.keys()].sort()
    const index = sortedIndex(this.sorted, uri)
    const candidates = this.kind === 'resources' ? this.sorted.slice(Math.max(index - 1, 0), index + 1) : this.sorted
    return candidates.reduce((best, listed) => Math.max(best, matchScore(listed, uri)), 0)
  }

  private add(entry: string): void {
    const excess = tooManyValues(entry)
    if (excess !== undefined) throw new SyntaxError(`an entry past the ${excess}`)
    if (this.entries.size === MAX_MEMBERS) throw new TooManyMembers()
    JSON.parse(entry)
    const name = stringOf(fieldsOf(entry).get(LISTS[this.kind].namedBy))
    if (name !== undefined && !this.entries.has(name)) this.entries.set(name, entry)
  }
}

/** The number of texts that sort before this one, found by binary search. */
function sortedIndex(sorted: string[], text: string): number {
  let [low, high] = [0, sorted.length]
  while (low < high) {
    const middle = (low + high) >> 1
    if ((sorted[middle] ?? '') < text) low = middle + 1
    else high = middle
  }
  return low
}

/** The length of the prefix that a listed URI or template shares with a URI. An exact match beats everything. */
function matchScore(listed: string, uri: string): number {
  if (listed === uri) return Number.POSITIVE_INFINITY
  let shared = 0
  while (shared < uri.length && listed[shared] === uri[shared]) shared++
  // A template that matches up to its first variable outranks every partial match.
  return listed[shared] === '{' ? uri.length + shared : shared
}
