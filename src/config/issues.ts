import type { z } from 'zod'
import { Refusal } from '../grants/refusal.js'

export interface Issue {
  path: PropertyKey[]
  message: string
}

/** Zod's issues as a person wants them: each at the key that is wrong, and a union's from the branch that was meant. */
export function describeIssues(issues: readonly z.core.$ZodIssue[], above: PropertyKey[] = []): Issue[] {
  return issues.flatMap((issue): Issue[] => {
    const path = [...above, ...issue.path]
    if (issue.code === 'unrecognized_keys')
      return [{ path: [...path, ...issue.keys.slice(0, 1)], message: issue.message }]
    if (issue.code === 'invalid_key') return describeIssues(issue.issues, path)
    const meant = issue.code === 'invalid_union' ? issue.errors.filter((branch) => !branch.some(isWrongShape)) : []
    if (meant.length === 1) return describeIssues(meant[0] ?? [], path)
    const message = issue.message
      .replace(/^Invalid input: (expected \w+), received undefined$/, 'is missing ($1)')
      .replace(/^Invalid (input|option): /, '')
      .replace(/expected (object|record)/, 'expected a mapping of keys')
      .replace('received null', 'but it is empty')
    return [{ path, message }]
  })
}

export function parseInput<Schema extends z.ZodType>(schema: Schema, given: unknown): z.output<Schema> | Refusal {
  const parsed = schema.safeParse(given)
  if (parsed.success) return parsed.data
  const issues = describeIssues(parsed.error.issues).slice(0, 10)
  const lines = issues.map(({ path, message }) => (path.length > 0 ? `${path.join('.')}: ${message}` : message))
  return new Refusal('invalid_request', lines.join('; '))
}

function isWrongShape(issue: z.core.$ZodIssue): boolean {
  return issue.path.length === 0 && issue.code !== 'custom'
}
