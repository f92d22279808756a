import type { Address } from '../operation.js'
import { readUrlPattern } from './pattern.js'

/** With up to this many items, testing each one is quicker than using an index. */
const MAX_UNINDEXED = 8

export type Pattern = readonly [kind: Address['kind'], text: string]

interface IndexNode {
  /** The positions of the items that have a pattern whose literal words end at this node. */
  items: number[]
  children: Map<string, IndexNode>
}

/**
 * Rules out the items that cannot match an address, so that 500 allowances, or 500 patterns in one, match as fast as 5.
 * It is a trie of the literal words that each pattern starts with: the parts of a tool's name, the labels of a host, or
 * the segments of a path. It may return items that do not match, but never leaves out one that does.
 */
export class ScopeIndex<T> {
  private readonly root: IndexNode = { items: [], children: new Map() }

  constructor(
    private readonly all: readonly T[],
    patternsOf: (item: T) => Pattern[],
  ) {
    if (all.length <= MAX_UNINDEXED) return
    for (const [index, item] of all.entries()) {
      for (const [kind, text] of patternsOf(item)) this.insert(index, [kind, ...patternWords(kind, text)])
    }
  }

  /** The items that might match the address, in their original order. */
  for(address: Address): readonly T[] {
    const words = this.all.length <= MAX_UNINDEXED ? undefined : addressWords(address)
    if (words === undefined) return this.all
    const found: number[] = []
    let node = this.root.children.get(address.kind)
    for (let depth = 0; node !== undefined; depth++) {
      for (const index of node.items) found.push(index)
      node = node.children.get(words[depth] ?? '*')
    }
    found.sort((a, b) => a - b)
    // An item with several patterns may have been found more than once.
    return found.flatMap((index, at) => (index === found[at - 1] ? [] : (this.all[index] ?? [])))
  }

  private insert(index: number, words: string[]): void {
    let node = this.root
    for (const word of words) {
      // Indexing stops at a word that is not literal. That is one with a wildcard, one that has other spellings (an
      // escape, or a letter beyond ASCII), or an empty last word, which stands for any.
      if (!/^[\w.~/-]+$/.test(word)) break
      const next = node.children.get(word) ?? { items: [], children: new Map() }
      node.children.set(word, next)
      node = next
    }
    node.items.push(index)
  }
}

function patternWords(kind: Address['kind'], pattern: string): string[] {
  if (kind === 'tools') return pattern.split('.')
  if (kind !== 'urls') return pattern.split('/').slice(kind === 'paths' ? 1 : 0)
  const url = readUrlPattern(pattern)
  return url === undefined ? [] : urlWords(url.host, url.path)
}

/** The words to look an address up by. Undefined if it has several interpretations, or stands for a whole origin. */
function addressWords(address: Address): string[] | undefined {
  if (address.kind === 'tools') return address.name.split('.')
  if (address.kind === 'models')
    return address.others || address.name.endsWith('/') ? undefined : address.name.split('/')
  const [path, another] = address.path.interpretations
  if (path === undefined || another !== undefined) return undefined
  if (address.kind === 'urls') return address.whole ? undefined : urlWords(address.origin.host, path)
  return address.kind === 'paths' ? path.split('/').slice(1) : (address.api + path).split('/')
}

function urlWords(host: string, path: string): string[] {
  return [...host.split('.').reverse(), '/', ...path.split('/').slice(1)]
}
