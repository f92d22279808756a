import type { z } from 'zod'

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

function isWrongShape(issue: z.core.$ZodIssue): boolean {
  return issue.path.length === 0 && issue.code !== 'custom'
}
