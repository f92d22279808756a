// The options that the commands which issue a grant share.
import type { Command } from 'commander'
import { UNNAMED_TASK } from '../grants/identity.js'
import type { RequestFields } from './connect/admin-client.js'

export interface TermOptions {
  profile?: string
  agent?: string
  task?: string
  purpose?: string
  ttl?: string
  limits?: string
  allow?: string
}

/** Adds the options of `TermOptions` to a command. */
export function withTerms(command: Command): Command {
  return command
    .option('--agent <name>', 'who holds it')
    .option('--task <name>', 'the job that it is for')
    .option('--purpose <text>', 'why, for the ledger')
    .option('--ttl <duration>', "a shorter life than the profile's")
    .option('--limits <yaml>', 'tighter limits, such as "calls: 100"')
    .option('--allow <yaml>', 'the allowances to keep, such as "[lookup]" or "lookup: { calls: 5 }"')
}

/** Returns the body of a request for a grant. */
export async function termFields(profile: string, options: TermOptions): Promise<RequestFields> {
  const { agent = 'agent', task = UNNAMED_TASK, purpose, ttl, limits, allow } = options
  return { profile, agent, task, purpose, ttl, limits: await yamlOption(limits), allow: await yamlOption(allow) }
}

/** Parses an option as YAML. Scalars stay text, so that no amount becomes a float. One line needs no braces. */
export async function yamlOption(text: string | undefined): Promise<unknown> {
  if (text === undefined) return undefined
  const { parse } = await import('yaml')
  return parse(/^\s*[\w-]+:.*$/.test(text) ? `{ ${text} }` : text, { schema: 'failsafe' })
}

/** A config with one profile needs no `--profile`. */
export function chooseProfile(asked: string | undefined, profiles: string[]): string {
  const chosen = asked ?? (profiles.length === 1 ? profiles[0] : undefined)
  if (chosen !== undefined) return chosen
  throw new Error(`Name a profile with --profile. The config has: ${profiles.join(', ') || 'none'}.`)
}

/** Collects the values of an option that may be repeated. */
export function collectValues(value: string, earlier: string[] = []): string[] {
  return [...earlier, value]
}
