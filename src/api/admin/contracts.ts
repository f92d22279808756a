import { z } from 'zod'
import { section } from '../../config/values.js'
import { type Actor, BARS, type BarTarget, barIn, barKey, liftIn } from '../../gate/lifecycle/bars.js'
import type { Services } from '../../gate/services.js'
import { isoDateOf } from '../../grants/dates.js'
import { Refusal } from '../../grants/refusal.js'
import { nothing } from '../framework/route.js'
import { remark } from '../schemas.js'
import type { AdminApi } from './app.js'

const partySchema = z.object({ kind: z.enum(['workload', 'subject']), name: z.string() })
const barSchema = partySchema.extend({ at: z.string(), by: z.string(), reason: z.string().optional() })
export type BarView = z.input<typeof barSchema>

const partyName = z.string().regex(/^\P{Cc}{1,400}$/u, 'a name is one line of up to 400 characters')
const partyInput = section({ workload: partyName.optional(), subject: partyName.optional(), reason: remark.optional() })

export function addContractRoutes(api: AdminApi, { store }: Services): void {
  api.add(
    {
      method: 'GET',
      path: '/v1/bars',
      summary: 'The workloads and subjects that get no contracts, because they were revoked',
      roles: ['issuer', 'auditor'],
      input: nothing,
      output: z.array(barSchema),
    },
    async () => {
      const bars: BarView[] = []
      for await (const [, bar] of store.reader.rows(BARS))
        bars.push({ ...bar, at: isoDateOf(bar.at, store.corrections) })
      return bars.sort((a, b) => b.at.localeCompare(a.at))
    },
  )

  api.add(
    {
      method: 'POST',
      path: '/v1/bars/lift',
      summary: 'Let a revoked workload or subject negotiate again. Its old contracts stay revoked',
      roles: [],
      input: partyInput,
      output: z.object({ lifted: partySchema }),
    },
    async ({ who, input: { reason, ...named } }) => {
      const party = partyIn(named)
      if (party === undefined) return new Refusal('invalid_request', 'Name either a workload or a subject.')
      const lifted = await store.transact([barKey(party)], (tx) => liftIn(tx, party, { by: who.name, reason }))
      return lifted ? { lifted: party } : new Refusal('not_found', `The ${party.kind} ${party.name} is not barred.`)
    },
  )
}

/** The workload or the subject, if a selection names that and nothing else. */
export function partyIn(selection: Record<string, string | undefined>): BarTarget | undefined {
  const [first, ...others] = Object.entries(selection).filter(([, value]) => value !== undefined)
  const [kind, name = ''] = first ?? []
  return others.length === 0 && (kind === 'workload' || kind === 'subject') ? { kind, name } : undefined
}

/** Comes before its contracts are looked for, so that none can be made behind the search. */
export async function bar(services: Services, party: BarTarget, authority: Actor): Promise<Refusal | undefined> {
  // A colon alone shows nothing: a service account's own name has some, and so has a SPIFFE ID.
  const issuers = [...services.config.value.issuers.keys()]
  if (!issuers.some((issuer) => party.name.startsWith(`${issuer}:`)) || !partyName.safeParse(party.name).success) {
    const example = `${issuers[0] ?? 'ISSUER'}:${party.name.slice(0, 80)}`
    return new Refusal('invalid_request', `A ${party.kind} is named with its issuer, as in ${example}.`)
  }
  await services.store.transact([barKey(party)], (tx) => barIn(tx, party, authority), { allowOnLowDisk: true })
  return undefined
}
