// The options that the commands which issue a grant share.

import { type Command, InvalidArgumentError } from 'commander'
import { UNNAMED_TASK } from '../grants/identity.js'
import { namesOrNone } from '../syntax/messages.js'
import type { RequestFields } from './connect/admin-client.js'

export interface TermOptions {
  profile?: string
  agent?: string
  task?: string
  purpose?: string
  ttl?: string
  budget?: string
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
    .option('--budget <usd>', 'the most that it may spend, subagents included', readDollars)
    .option('--limits <yaml>', 'tighter limits, such as "calls: 100"')
    .option('--allow <yaml>', 'the allowances to keep, such as "[lookup]" or "lookup: { calls: 5 }"')
}

/** Returns the body of a request for a grant. */
export async function termFields(profile: string, options: TermOptions): Promise<RequestFields> {
  const { agent = 'agent', task = UNNAMED_TASK, purpose, ttl, budget, allow } = options
  const given = await yamlOption(options.limits)
  const limits = budget === undefined ? given : withBudget(given, budget)
  return { profile, agent, task, purpose, ttl, limits, allow: await yamlOption(allow) }
}

function readDollars(text: string): string {
  const amount = /^\$?(\d+(?:\.\d+)?|\.\d+)$/.exec(text)?.[1]
  if (amount === undefined) throw new InvalidArgumentError('Give an amount in dollars, such as 5 or 0.50.')
  return amount.replace(/^\./, '0.')
}

function withBudget(limits: unknown = {}, usd: string): unknown {
  // The gateway says what is wrong with limits that are no mapping.
  if (typeof limits !== 'object' || limits === null || Array.isArray(limits)) return limits
  const spend = 'spend' in limits ? limits.spend : {}
  if (typeof spend !== 'object' || spend === null) return limits
  if ('usd' in spend) throw new Error('Give the dollars with --budget or in --limits, not with both.')
  return { ...limits, spend: { ...spend, usd } }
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
  throw new Error(`Name a profile with --profile. The config has: ${namesOrNone(profiles)}.`)
}

/** Collects the values of an option that may be repeated. */
export function collectValues(value: string, earlier: string[] = []): string[] {
  return [...earlier, value]
}
