// Says which meter is in a grant's way, so that an operator raises or refills the right one.
import { z } from 'zod'
import { type Lineage, membersOf } from '../../gate/lineage.js'
import { addSharedMeters, meterKeys, poolOf } from '../../gate/match.js'
import type { ServicesWith } from '../../gate/open.js'
import type { Services } from '../../gate/services.js'
import { dateOf, isoDateOf } from '../../grants/dates.js'
import { type Grant, statusOf } from '../../grants/grant.js'
import { exceeds } from '../../grants/meters/amount.js'
import { limitMeters, type Remaining, remainingOf } from '../../grants/meters/check.js'
import { Refusal } from '../../grants/refusal.js'
import { isSpent, type MeterTotal, totalsInUse } from '../../grants/shortages.js'
import type { Filter, Recorded } from '../../ledger/entry.js'
import { searchLedger } from '../../store/ledger/search.js'
import type { Store } from '../../store/store.js'
import type { AdminApi } from '../framework/route.js'
import { amount, amounts, optionalText } from '../schemas.js'
import { lineageOf } from '../views.js'

/** A look at the ledger takes no longer than this, so that a grant's page opens promptly. */
const SEARCH_MS = 50
/** A reply lists at most this many meters. The value is a round guess. */
const MAX_SHORTAGES = 50

const shortageSchema = z.object({
  meter: z.string().describe('As a refusal names it'),
  kind: z.enum(['allow', 'limits', 'pool', 'workload']),
  grant: optionalText.describe("Whose meter it is: the grant's own, or an ancestor's. A pool has none"),
  agent: optionalText,
  allowance: optionalText,
  unit: z.string(),
  limit: amount,
  left: amount.describe('Above zero if the meter refused a call that needed more'),
  resets_at: optionalText,
})
export type Shortage = z.input<typeof shortageSchema>

const shortagesSchema = z.object({
  limits: amounts.describe("The grant's own totals, which `raise` changes. Its budget may show an ancestor's"),
  shortages: z.array(shortageSchema),
})
export type Shortages = z.input<typeof shortagesSchema>

export function addShortageRoute(api: AdminApi, services: ServicesWith<'authenticator'>): void {
  api.get('/v1/grants/:id/shortages', {
    summary: "The meters in a grant's way: those that are spent, and the one that refused its last call for cost",
    roles: ['issuer', 'auditor'],
    teams: 'grant',
    output: shortagesSchema,
    handler: async ({ id }) => {
      const lineage = await lineageOf(services, id)
      if (lineage instanceof Refusal) return lineage
      const { store } = services
      const { grants, totals } = await readTotals(services, lineage)
      const refusing = grants[0] && (await lastToRefuse(store, grants[0], totals))
      const inTheWay = totals.filter((total) => isSpent(total) || total === refusing).slice(0, MAX_SHORTAGES)
      const shortages = inTheWay.map(({ name, windowEnd, ...total }) => ({
        meter: name,
        ...total,
        agent: grants.find((grant) => grant.id === total.grant)?.agent,
        resets_at: windowEnd ? isoDateOf(windowEnd, store.corrections) : undefined,
      }))
      return { limits: grants[0]?.limits.totals ?? {}, shortages }
    },
  })
}

/** Reads a grant and its ancestors, what their limits leave, and the totals that it has drawn on if it is active. */
export async function readTotals(
  { store, config }: Services,
  lineage: Lineage,
): Promise<{ grants: Grant[]; totals: MeterTotal[]; left: Remaining }> {
  const pool = poolOf(lineage, config.value)
  return store.view(meterKeys(lineage, pool), (rows) => {
    const members = membersOf(rows, lineage) ?? []
    const grants = members.map(({ grant }) => grant)
    const isActive = statusOf(grants, rows.now) === 'active'
    const shared = addSharedMeters([], rows, lineage, pool)
    const left = remainingOf([...limitMeters(grants), ...shared], rows.now)
    return { grants, totals: isActive ? totalsInUse(members, shared) : [], left }
  })
}

/** The meter that last refused the grant a call, unless it has been raised, refilled or reset since. */
async function lastToRefuse(store: Store, grant: Grant, totals: MeterTotal[]): Promise<MeterTotal | undefined> {
  if (totals.length === 0) return undefined
  const latest = async (filter: Filter): Promise<Recorded | undefined> =>
    (await searchLedger(store.reader, { filter, direction: 'backward', limit: 1, withinMs: SEARCH_MS })).entries[0]
  const refusal = await latest({
    grant: grant.id,
    code: 'exhausted',
    since: dateOf(grant.issued_at, store.corrections),
  })
  // An ancestor has meters of the same names, and the refusal came from the one that has least left.
  const [total] = totals
    .filter(({ name }) => name === refusal?.meter)
    .sort((a, b) => Number(exceeds(a.left, b.left)) - Number(exceeds(b.left, a.left)))
  if (refusal === undefined || total?.grant === undefined) return undefined
  const cure = {
    grant: total.grant,
    event: total.kind === 'allow' ? 'renew' : 'raise',
    since: Date.parse(refusal.time),
  }
  return (await latest(cure)) === undefined ? total : undefined
}
