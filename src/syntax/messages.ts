// Pieces of text that many error messages share.

/** The message of whatever was thrown, which need not be an `Error`. */
export function messageOf(error: unknown): string {
  return error instanceof Error ? error.message : String(error)
}

/** Lists the names that a user could have given. */
export function namesOrNone(names: Iterable<string>): string {
  return [...names].join(', ') || 'none'
}
