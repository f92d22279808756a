import { z } from 'zod'
import { POLICY_VARIABLES } from '../../grants/attestation/attestation.js'
import type { CalendarPeriod } from '../../grants/dates.js'
import {
  type AllowanceSpec,
  completeAllowance,
  type NarrowingSpec,
  namesTargets,
  unpricedLimit,
} from '../../grants/delegation.js'
import { type Amounts, least, readDecimal } from '../../grants/meters/amount.js'
import { COUNT_UNITS, type Quota } from '../../grants/meters/meter.js'
import { CLASSES, OPERATION_VARIABLES } from '../../grants/operation.js'
import { readUrlPattern } from '../../grants/scope/pattern.js'
import { unusedException } from '../../grants/scope/scope.js'
import type { Allowance, Attestation, Pool, Price, Terms } from '../../grants/terms.js'
import {
  count,
  decimal,
  httpUrl,
  list,
  name,
  named,
  period,
  positive,
  rate,
  rule,
  SPLIT_NUMBER,
  scalar,
  section,
  size,
} from '../values.js'

/** A grant lasts an hour unless its profile says otherwise. */
const DEFAULT_TTL_MS = 3_600_000
/** Bounds the size of a grant's terms, which are stored and compiled. A round guess. */
export const MAX_ALLOWANCES = 10_000

const unit = z
  .string()
  .refine((value) => !/^\d+$/.test(value), SPLIT_NUMBER)
  .pipe(name)
  .refine((value) => ![...COUNT_UNITS, 'rate', 'in_flight'].includes(value), 'this is a meter, not a unit')

const quotaKeys = {
  calls: count.optional(),
  writes: count.optional(),
  bytes: size.optional(),
  tokens: count.optional(),
  spend: z.record(unit, decimal).optional(),
  rate: rate.optional(),
  in_flight: positive.optional(),
}

function toQuota({
  calls,
  writes,
  bytes,
  tokens,
  spend,
  rate,
  in_flight,
}: z.output<z.ZodObject<typeof quotaKeys>>): Quota {
  const totals: Amounts = {}
  // `tokens` may also be written as a unit under `spend`.
  for (const [key, limit] of Object.entries({ calls, writes, bytes, tokens })) {
    if (limit !== undefined) totals[key] = limit
  }
  for (const [key, limit] of Object.entries(spend ?? {})) totals[key] = least(totals[key], limit)
  return { totals, rate, in_flight }
}

export const quota = section(quotaKeys).transform(toQuota)

const pattern = z.string().trim().min(1).max(2048)
const prefix = pattern.refine((text) => !/[?#]/.test(text), 'a prefix has no query; use `when` with `query`')
const url = pattern.refine(
  (text) => readUrlPattern(text) !== undefined,
  'expected "*" or a URL prefix without a query, such as https://*.example.org/docs/',
)
const exception = prefix.refine((text) => !text.includes('://') || readUrlPattern(text), 'not a valid URL prefix')

const model = pattern.regex(/^(\*|[^/]+\/.*[^/])$/, 'expected PROVIDER/MODEL, such as anthropic/claude-* or openai/*')

export const scopeKeys = {
  models: list(model).optional(),
  tools: list(pattern).optional(),
  apis: list(prefix).optional(),
  urls: list(url).optional(),
  paths: list(prefix.startsWith('/', 'a path starts with "/"')).optional(),
  methods: list(pattern.regex(/^[A-Za-z-]+$/, 'not an HTTP method').toUpperCase()).optional(),
  except: list(exception).optional(),
  when: rule(OPERATION_VARIABLES).optional(),
}

/** Reads the path to a field of the arguments: `args.a.b`, `args.items[0]` or `args["a-b"]`. */
function readField(text: string): string[] | undefined {
  const step = /\.([\w-]+)|\[(\d+)\]|\[["']([^"']+)["']\]/g
  const steps = text.trim().replace(/^args/, '')
  if (!text.trim().startsWith('args') || steps === '' || steps.replace(step, '') !== '') return undefined
  return [...steps.matchAll(step)].map((match) => match[1] ?? match[2] ?? match[3] ?? '')
}

function readPrice(text: string): Price | undefined {
  const [constant, field] = [readDecimal(text.trim()), readField(text)]
  return constant === undefined ? field && { field } : { constant }
}

const price = z.union([
  scalar('an amount, or a field such as args.amount (to scale it: { field: args.cents, scale: 0.01 })', readPrice),
  section({ field: scalar('a field such as args.amount', readField), scale: decimal.optional() }),
])

/** The attestations that ask someone outside the gateway. A site's offers take them too. */
export const externalAttestations = [
  section({ engine: httpUrl }),
  section({ quorum: positive.default(1), from: name.optional() }),
] as const

export const attestation: z.ZodType<Attestation> = z.union(
  [
    z.enum(['none', 'orchestrator', 'clean_record']),
    section({ policy: rule(POLICY_VARIABLES) }),
    ...externalAttestations,
  ],
  {
    error: 'expected none, orchestrator, clean_record, { policy: CEL }, { engine: URL } or { quorum: N, from: GROUP }',
  },
)

const allowanceSpec = section({
  class: z.enum(CLASSES).optional(),
  ...scopeKeys,
  ...quotaKeys,
  cost: z.record(unit, price).optional(),
  ttl: period.optional(),
  approve: attestation.optional(),
  extend: attestation.optional(),
  refill: attestation.optional(),
  record_args: z.boolean().optional(),
}).transform((written): Omit<AllowanceSpec, 'name'> => {
  const { models, tools, apis, urls, paths, methods, except, when, cost, ttl, approve, extend, refill, record_args } =
    written
  const scope = { models, tools, apis, urls, paths, methods, except, when }
  const quota = toQuota(written)
  return { class: written.class, scope, quota, cost, ttl_ms: ttl, approve, extend, refill, record_args }
})

const allowanceSpecs = named(allowanceSpec)
  .refine((all) => all.size <= MAX_ALLOWANCES, `more than the limit of ${MAX_ALLOWANCES} allowances`)
  .transform((all): AllowanceSpec[] => [...all].map(([key, rest]) => ({ name: key, ...rest })))

function problemOf(allowance: Allowance): string | undefined {
  const { class: kind, scope, quota, approve } = allowance
  if (!namesTargets(scope)) return 'an allowance needs a scope: models, tools, apis, urls or paths'
  if (scope.models !== undefined && kind !== 'read') return 'a model call is a read, so `models` needs a read allowance'
  if (kind === 'irreversible' && approve === 'none' && quota.totals.calls === undefined) {
    return 'an irreversible allowance with `approve: none` needs a `calls` quota'
  }
  return unusedException(scope) ?? unpricedLimit(quota, [allowance])
}

/** The usual length of each period of the calendar. */
const CALENDAR_MS: Record<CalendarPeriod, number> = { week: 7 * 86_400_000, month: 30 * 86_400_000 }

const poolWindow = scalar(
  'a duration with a unit, such as 8h or 1d, up to 3650d, or the word week or month',
  (text): Pick<Pool, 'per_ms' | 'calendar'> | undefined => {
    const word = /^(?:1\s*)?(week|month)(?:ly)?$/.exec(text.trim().toLowerCase())?.[1]
    if (word === 'week' || word === 'month') return { per_ms: CALENDAR_MS[word], calendar: word }
    const per_ms = period.safeParse(text).data
    return per_ms === undefined ? undefined : { per_ms }
  },
)

const pool = section({ per: poolWindow.optional(), ...quotaKeys })
  .transform((written): Pool => ({ quota: toQuota(written), ...written.per }))
  .refine(
    ({ quota, per_ms }) => per_ms !== undefined || Object.keys(quota.totals).length === 0,
    'a pool that limits totals needs a window, such as `per: 1d`',
  )

export const profile = section({
  ttl: period.default(DEFAULT_TTL_MS),
  limits: quota.prefault({}),
  pool: pool.optional(),
  allow: allowanceSpecs.prefault({}),
  /** `run` reads this itself, so it is no part of a grant's terms. */
  sandbox: section({
    read: list(pattern).optional(),
    write: list(pattern).optional(),
    env: list(pattern).optional(),
  }).optional(),
}).transform(({ ttl, limits, pool, allow }, context): Terms => {
  const allowances = allow.map(completeAllowance)
  const report = (message: string | undefined, ...path: string[]): void => {
    if (message !== undefined) context.addIssue({ code: 'custom', message, path })
  }
  for (const allowance of allowances) report(problemOf(allowance), 'allow', allowance.name)
  report(unpricedLimit(limits, allowances), 'limits', 'spend')
  report(unpricedLimit(pool?.quota, allowances), 'pool', 'spend')
  return { ttl_ms: ttl, limits, pool, allowances }
})

/** Reads a list of names, or a text of names with commas, as allowances that narrow nothing further. */
function namesAsAllowances(input: unknown): unknown {
  const names = typeof input === 'string' ? input.split(',').map((key) => key.trim()) : input
  return Array.isArray(names) ? Object.fromEntries(names.map((key) => [key, {}])) : names
}

/** The keys of a request for a narrower grant. `allow` is written as in a profile, or is a list of names to keep. */
export const narrowingKeys = {
  ttl: period.optional(),
  limits: quota.optional(),
  allow: z.preprocess(namesAsAllowances, allowanceSpecs).optional(),
  classes: list(z.enum(CLASSES)).optional(),
}

export function toNarrowing(written: z.output<z.ZodObject<typeof narrowingKeys>>): NarrowingSpec {
  const { ttl, limits, allow, classes } = written
  return { ttl_ms: ttl, limits, allow, classes }
}
