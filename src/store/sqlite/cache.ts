import type { RowSet } from '../batch.js'
import { TwoGenerationCache } from '../two-generation-cache.js'

/** Of one generation, in characters of JSON. */
const MAX_WEIGHT = 96_000_000
const ROW_OVERHEAD = 200

/**
 * The rows in use, which are the truth until they are committed. `trim` is called at most once between two commits, so
 * a changed row is never forgotten before it is stored.
 */
export class RowCache implements RowSet {
  private readonly rows = new TwoGenerationCache<unknown>(MAX_WEIGHT)

  constructor(private readonly load: (key: string) => string | undefined) {}

  get(key: string): unknown {
    const found = this.rows.find(key)
    if (found !== undefined) return found.value
    const json = this.load(key)
    const value = json === undefined ? undefined : JSON.parse(json)
    this.rows.set(key, value, weightOf(json))
    return value
  }

  set(key: string, value: unknown): void {
    const found = this.rows.find(key)
    if (found === undefined || found.value !== value) this.rows.set(key, value, found?.weight ?? ROW_OVERHEAD)
  }

  /** Notes the size of a row, which is known once it has been written out. Says whether it had one before. */
  weigh(key: string, json: string | null): boolean {
    const { value, weight } = this.rows.find(key) ?? {}
    if (weight === undefined) return false
    this.rows.set(key, value, weightOf(json))
    return weight > ROW_OVERHEAD
  }

  trim(): void {
    this.rows.trim()
  }
}

function weightOf(json: string | null | undefined): number {
  return ROW_OVERHEAD + (json?.length ?? 0)
}
