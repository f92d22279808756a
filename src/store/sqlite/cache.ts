import type { RowSet } from '../batch.js'
import type { Keychain } from '../keys/keychain.js'
import { TwoGenerationCache } from '../two-generation-cache.js'

/** The size of one generation, in characters of JSON. Two generations come to about 200 MB. */
const MAX_WEIGHT = 96_000_000
/** A round guess at the memory that a row takes beside its JSON. */
const ROW_OVERHEAD = 200

/**
 * Holds the rows in use. A changed row exists only here until it is committed, so the store calls `trim` at most once
 * between two commits, and the row is never dropped before it is stored.
 */
export class RowCache implements RowSet {
  private readonly rows = new TwoGenerationCache<unknown>(MAX_WEIGHT)

  constructor(
    private readonly keychain: Keychain,
    private readonly load: (key: string) => string | undefined,
  ) {}

  get(key: string): unknown {
    const found = this.rows.find(key)
    if (found !== undefined) return found.value
    const json = this.load(key)
    const value = this.keychain.read(key, json)
    this.rows.setWithoutTrim(key, value, weightOf(json))
    return value
  }

  set(key: string, value: unknown): void {
    const found = this.rows.find(key)
    if (found === undefined || found.value !== value)
      this.rows.setWithoutTrim(key, value, found?.weight ?? ROW_OVERHEAD)
  }

  /** Records the size of a row, which is known once it has been serialised. Returns whether the row existed before. */
  weigh(key: string, json: string | null): boolean {
    const { value, weight } = this.rows.find(key) ?? {}
    if (weight === undefined) return false
    this.rows.setWithoutTrim(key, value, weightOf(json))
    return weight > ROW_OVERHEAD
  }

  trim(): void {
    this.rows.trim()
  }
}

function weightOf(json: string | null | undefined): number {
  return ROW_OVERHEAD + (json?.length ?? 0)
}
