import { z } from 'zod'
import { section } from '../../config/values.js'
import { type Actor, BARS, type BarTarget, barIn, barKey, liftIn } from '../../gate/lifecycle/bars.js'
import type { Services } from '../../gate/services.js'
import { isoDateOf } from '../../grants/dates.js'
import { Refusal } from '../../grants/refusal.js'
import type { AdminApi } from '../framework/route.js'
import { remark } from '../schemas.js'
import { hasBars, wholeGatewayOnly } from './teams.js'

const barTargetSchema = z.object({ kind: z.enum(['workload', 'subject']), name: z.string() })
const barSchema = barTargetSchema.extend({ at: z.string(), by: z.string(), reason: z.string().optional() })
export type BarView = z.input<typeof barSchema>

const barTargetName = z.string().regex(/^\P{Cc}{1,400}$/u, 'a name is one line of up to 400 characters')
const liftInput = section({
  workload: barTargetName.optional(),
  subject: barTargetName.optional(),
  reason: remark.optional(),
})

export function addContractRoutes(api: AdminApi, { store, config }: Services): void {
  api.get('/v1/bars', {
    summary: 'The workloads and subjects that get no contracts, because they were revoked',
    roles: ['issuer', 'auditor'],
    teams: 'filtered',
    output: z.array(barSchema),
    handler: async ({ caller }) => {
      const bars: BarView[] = []
      if (!hasBars(caller.team, config.value)) return bars
      for await (const [, bar] of store.reader.rows(BARS))
        bars.push({ ...bar, at: isoDateOf(bar.at, store.corrections) })
      return bars.sort((a, b) => b.at.localeCompare(a.at))
    },
  })

  api.post('/v1/bars/lift', {
    summary: 'Let a revoked workload or subject negotiate again. Its old contracts stay revoked',
    roles: [],
    teams: 'filtered',
    input: liftInput,
    output: z.object({ lifted: barTargetSchema }),
    handler: async ({ caller, input: { reason, ...named } }) => {
      if (!hasBars(caller.team, config.value)) return wholeGatewayOnly()
      const target = barTargetIn(named)
      if (target === undefined) return new Refusal('invalid_request', 'Name either a workload or a subject.')
      const lifted = await store.transact([barKey(target)], (tx) => liftIn(tx, target, { by: caller.name, reason }))
      return lifted ? { lifted: target } : new Refusal('not_found', `The ${target.kind} ${target.name} is not barred.`)
    },
  })
}

/** Returns the workload or the subject, if a selection names that and nothing else. */
export function barTargetIn(selection: Record<string, string | undefined>): BarTarget | undefined {
  const [first, ...others] = Object.entries(selection).filter(([, value]) => value !== undefined)
  const [kind, name = ''] = first ?? []
  return others.length === 0 && (kind === 'workload' || kind === 'subject') ? { kind, name } : undefined
}

/**
 * Bars a workload or a subject. Call this before searching for its contracts, so that none is made after the search.
 */
export async function addBar(services: Services, target: BarTarget, actor: Actor): Promise<Refusal | undefined> {
  // The name must start with a known issuer. A colon shows nothing: a service account's name or a SPIFFE ID has some.
  const issuers = [...services.config.value.issuers.keys()]
  if (
    !issuers.some((issuer) => target.name.startsWith(`${issuer}:`)) ||
    !barTargetName.safeParse(target.name).success
  ) {
    const example = `${issuers[0] ?? 'ISSUER'}:${target.name.slice(0, 80)}`
    return new Refusal('invalid_request', `A ${target.kind} is named with its issuer, as in ${example}.`)
  }
  await services.store.transact([barKey(target)], (tx) => barIn(tx, target, actor), { allowOnLowDisk: true })
  return undefined
}
