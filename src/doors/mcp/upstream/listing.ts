import { tooManyValues } from '../../../grants/json.js'
import { joinedName, LISTS, type ListKind } from '../protocol/names.js'
import { fieldsOf, itemsOf, MAX_MEMBERS, stringOf, TooManyMembers } from '../protocol/raw-json.js'

/** One of a server's lists. It never changes, so what is worked out from it is worked out once. */
export class Listing {
  /** The JSON text of each, by name or URI, in the server's order. */
  readonly entries = new Map<string, string>()
  private byJoinedName: Map<string, string> | undefined
  private sorted: string[] | undefined

  /** Each page is the text of an array. Throws if one is not JSON: its entries go out beside other servers'. */
  constructor(
    private readonly kind: ListKind,
    readonly pages: readonly string[],
  ) {
    for (const page of pages) for (const entry of itemsOf(page)) this.add(entry)
  }

  consistsOf(pages: readonly string[]): boolean {
    return pages.length === this.pages.length && pages.every((page, index) => page === this.pages[index])
  }

  /** The name that stands behind one at `/mcp`. */
  original(server: string, joined: string): string | undefined {
    this.byJoinedName ??= new Map([...this.entries.keys()].reverse().map((name) => [joinedName(server, name), name]))
    return this.byJoinedName.get(joined)
  }

  /** How like a URI the likest entry is. Among resources, that is one of the two that it would sort between. */
  likeness(uri: string): number {
    this.sorted ??= [...this.entries.keys()].sort()
    const place = placeIn(this.sorted, uri)
    const near = this.kind === 'resources' ? this.sorted.slice(Math.max(place - 1, 0), place + 1) : this.sorted
    return near.reduce((most, listed) => Math.max(most, likeness(listed, uri)), 0)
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

/** The number of texts that sort before this one. */
function placeIn(sorted: string[], text: string): number {
  let [low, high] = [0, sorted.length]
  while (low < high) {
    const middle = (low + high) >> 1
    if ((sorted[middle] ?? '') < text) low = middle + 1
    else high = middle
  }
  return low
}

function likeness(listed: string, uri: string): number {
  if (listed === uri) return Number.POSITIVE_INFINITY
  let shared = 0
  while (shared < uri.length && listed[shared] === uri[shared]) shared++
  // A template that fits up to its first variable is a better sign than any near miss.
  return listed[shared] === '{' ? uri.length + shared : shared
}
