import type { z } from 'zod'
import { Refusal } from '../grants/refusal.js'

/** A problem with the value at `path` in a config or a request. */
export interface Issue {
  path: PropertyKey[]
  message: string
}

/**
 * Rewords Zod's issues for a person. Each points at the key that is wrong, and a union's come from the branch that was
 * meant.
 */
export function describeIssues(issues: readonly z.core.$ZodIssue[], above: PropertyKey[] = []): Issue[] {
  return issues.flatMap((issue): Issue[] => {
    const path = [...above, ...issue.path]
    const { code, message: original } = issue
    if (code === 'unrecognized_keys') return [{ path: [...path, ...issue.keys.slice(0, 1)], message: original }]
    if (code === 'invalid_key') return describeIssues(issue.issues, path)
    const meant = code === 'invalid_union' ? issue.errors.filter((branch) => !branch.some(isWrongShape)) : []
    if (meant.length === 1) return describeIssues(meant[0] ?? [], path)
    const message = original
      .replace(/^Invalid input: (expected \w+), received undefined$/, 'is missing ($1)')
      .replace(/^Invalid (input|option): /, '')
      .replace(/expected (object|record)/, 'expected a mapping of keys')
      .replace('received null', 'but it is empty')
    return [{ path, message }]
  })
}

/** Parses the input of an API request, or refuses it with its first ten problems. */
export function parseInput<Schema extends z.ZodType>(schema: Schema, given: unknown): z.output<Schema> | Refusal {
  const parsed = schema.safeParse(given)
  if (parsed.success) return parsed.data
  const issues = describeIssues(parsed.error.issues).slice(0, 10)
  const lines = issues.map(({ path, message }) => (path.length > 0 ? `${path.join('.')}: ${message}` : message))
  return new Refusal('invalid_request', lines.join('; '))
}

/** Whether a branch of a union failed on the value's very type, and so is not the branch that was meant. */
function isWrongShape(issue: z.core.$ZodIssue): boolean {
  return issue.path.length === 0 && issue.code !== 'custom'
}
