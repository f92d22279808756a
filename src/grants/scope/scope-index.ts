import type { Address } from '../operation.js'
import { readUrlPattern } from './pattern.js'

/** Up to this many, trying each is quicker than looking any up. */
const FEW = 8

export type Pattern = readonly [kind: Address['kind'], text: string]

interface IndexNode {
  items: number[]
  below: Map<string, IndexNode>
}

/**
 * Rules out what cannot name an address, so that 500 allowances, or 500 patterns in one, match as fast as 5.
 * It only ever leaves out what would be `outside`: it files each pattern under the literal words that it starts with.
 */
export class ScopeIndex<T> {
  private readonly trunk: IndexNode = { items: [], below: new Map() }

  constructor(
    private readonly all: readonly T[],
    patternsOf: (item: T) => Pattern[],
  ) {
    if (all.length <= FEW) return
    for (const [index, item] of all.entries()) {
      for (const [kind, text] of patternsOf(item)) this.file(index, [kind, ...patternWords(kind, text)])
    }
  }

  /** In their order. */
  for(address: Address): readonly T[] {
    const words = this.all.length <= FEW ? undefined : addressWords(address)
    if (words === undefined) return this.all
    const found: number[] = []
    let branch = this.trunk.below.get(address.kind)
    for (let depth = 0; branch !== undefined; depth++) {
      for (const index of branch.items) found.push(index)
      branch = branch.below.get(words[depth] ?? '*')
    }
    return found.sort((a, b) => a - b).flatMap((index, at) => (index === found[at - 1] ? [] : (this.all[index] ?? [])))
  }

  private file(index: number, words: string[]): void {
    let branch = this.trunk
    for (const word of words) {
      // A word with an escape or beyond ASCII has other spellings, and a last empty one stands for any.
      if (!/^[\w.~/-]+$/.test(word)) break
      const next = branch.below.get(word) ?? { items: [], below: new Map() }
      branch.below.set(word, next)
      branch = next
    }
    branch.items.push(index)
  }
}

function patternWords(kind: Address['kind'], pattern: string): string[] {
  if (kind === 'tools') return pattern.split('.')
  if (kind !== 'urls') return pattern.split('/').slice(kind === 'paths' ? 1 : 0)
  const url = readUrlPattern(pattern)
  return url === undefined ? [] : urlWords(url.host, url.path)
}

/** Undefined if the address has more than one reading, or stands for a whole origin. */
function addressWords(address: Address): string[] | undefined {
  if (address.kind === 'tools') return address.name.split('.')
  const [path, another] = address.path.interpretations
  if (path === undefined || another !== undefined) return undefined
  if (address.kind === 'urls') return address.whole ? undefined : urlWords(address.origin.host, path)
  return address.kind === 'paths' ? path.split('/').slice(1) : (address.api + path).split('/')
}

function urlWords(host: string, path: string): string[] {
  return [...host.split('.').reverse(), '/', ...path.split('/').slice(1)]
}
