// Writes what a grant needed as a profile, in the config's own syntax.
import { isDeepStrictEqual } from 'node:util'
import { Document, isMap, isScalar, visit } from 'yaml'
import { escapeVariables } from '../../config/source.js'
import { type Amounts, addAll } from '../../grants/meters/amount.js'
import type { Quota } from '../../grants/meters/meter.js'
import { type Allowance, CLASS_DEFAULTS, type Price } from '../../grants/terms.js'
import type { ObservedNeeds, RequestGroup } from './needs.js'

/** The suggested `ttl` is rounded up to a multiple of this, so that it reads as a round figure. */
const TTL_STEP_MS = 5 * 60_000
const MS_BY_UNIT = { d: 86_400_000, h: 3_600_000, m: 60_000, s: 1000, ms: 1 }
/** A list of up to this many characters is written on one line. */
const MAX_INLINE_LIST_LENGTH = 60

export function profileFor(name: string, needs: ObservedNeeds): Document {
  const { terms, issue, exhaustedMeters } = needs
  // The original order stands, since the first match is drawn on. What was out of scope comes last.
  const position = ({ original }: RequestGroup): number =>
    original ? terms.allowances.indexOf(original) : terms.allowances.length
  const groups = new Map<string, RequestGroup>()
  const total: Amounts = {}
  const leftOut = new Map(needs.leftOut)
  for (const group of [...needs.groups.values()].sort((a, b) => position(a) - position(b))) {
    if (Object.keys(group.scope.build()).length === 0) {
      if (group.peak.calls !== undefined) leftOut.set(`${group.name}, which called no model`, Number(group.peak.calls))
      continue
    }
    group.peak.calls ??= 1
    if (group.class !== 'read') group.peak.writes = group.peak.calls
    groups.set(groups.has(group.name) ? `${group.name}-new` : group.name, group)
    addAll(total, group.peak)
  }
  const { pool } = terms
  const profile = {
    ttl: duration((Math.floor(needs.lastedMs / TTL_STEP_MS) + 1) * TTL_STEP_MS),
    limits: quotaKeys(terms.limits, { calls: 0, writes: 0, ...total }, exhaustedMeters.has('limits.bytes')),
    pool: pool && {
      per: pool.calendar ?? (pool.per_ms && duration(pool.per_ms)),
      ...quotaKeys(pool.quota, pool.quota.totals, false),
    },
    allow: Object.fromEntries([...groups].map(([key, group]) => [key, allowanceKeys(group, exhaustedMeters)])),
  }

  const document = new Document({ profiles: { [name]: profile } }, { aliasDuplicateObjects: false })
  document.commentBefore = [
    ` The least that would have served grant ${issue.grant} (profile ${issue.profile}), with no room to spare.`,
    ' The agent chose these requests. Read each line before you allow it.',
    ...[...leftOut].map(([why, count]) => ` Left out: ${count} for ${why}.`),
  ].join('\n')
  const allow = document.getIn(['profiles', name, 'allow'])
  for (const { key } of isMap(allow) ? allow.items : []) {
    const group = groups.get(String(key))
    if (!isScalar(key) || !group?.refused) continue
    key.commentBefore = group.original
      ? ` ${group.refused} of these calls were refused for want of budget.`
      : ' NEW: these calls were refused as out of scope.'
  }
  visit(document, {
    Scalar(_, node) {
      if (typeof node.value === 'string') node.value = escapeVariables(node.value)
    },
    Seq(_, node) {
      node.flow = JSON.stringify(node).length <= MAX_INLINE_LIST_LENGTH
    },
  })
  return document
}

/** Only the scope and the quota follow the ledger. Rules, prices and approvals are kept as they were. */
function allowanceKeys(
  { class: kind, original, scope, methods, peak }: RequestGroup,
  exhaustedMeters: Set<string>,
): object {
  const { writes: _, ...totals } = peak
  const defaults = CLASS_DEFAULTS[kind]
  const unlessDefault = <Key extends keyof typeof defaults>(key: Key): Allowance[Key] | undefined =>
    isDeepStrictEqual(original?.[key], defaults[key]) ? undefined : original?.[key]
  const ttl = unlessDefault('ttl_ms')
  const prices = original?.cost && Object.entries(original.cost).map(([unit, price]) => [unit, priceOf(price)])
  return {
    class: kind === 'read' ? undefined : kind,
    ...scope.build(),
    methods: methods.size > 0 ? [...methods].sort() : undefined,
    except: original?.scope.except,
    when: original?.scope.when,
    cost: prices && Object.fromEntries(prices),
    ...quotaKeys(original?.quota ?? { totals: {} }, totals, exhaustedMeters.has(`allow.${original?.name}.bytes`)),
    ttl: ttl && duration(ttl),
    ...{ approve: unlessDefault('approve'), extend: unlessDefault('extend'), refill: unlessDefault('refill') },
  }
}

/**
 * A refused request has no size, so `bytes` stays as it was. If that is what ran out, it is left out. Dollars bound
 * `tokens` too, so those get a limit only if they had one.
 */
function quotaKeys({ totals, rate, in_flight }: Quota, needed: Amounts, lackedBytes: boolean): object {
  const { calls, writes, bytes: _, tokens, ...spend } = needed
  return {
    ...{ calls, writes, bytes: lackedBytes ? undefined : totals.bytes },
    tokens: 'tokens' in totals ? tokens : undefined,
    spend: Object.keys(spend).length > 0 ? spend : undefined,
    rate: rate && `${rate.count}/${duration(rate.per_ms)}`,
    in_flight,
  }
}

function priceOf(price: Price): unknown {
  if ('constant' in price) return price.constant
  const field = `args${price.field.map((key) => (/^[\w-]+$/.test(key) ? `.${key}` : `["${key}"]`)).join('')}`
  return price.scale === undefined ? field : { field, scale: price.scale }
}

function duration(ms: number): string {
  const [unit, size] = Object.entries(MS_BY_UNIT).find(([, length]) => ms % length === 0) ?? ['ms', 1]
  return `${ms / size}${unit}`
}
