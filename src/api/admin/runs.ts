import { z } from 'zod'
import { section } from '../../config/values.js'
import { revoke } from '../../gate/lifecycle/amend.js'
import type { ServicesWith } from '../../gate/open.js'
import { Refusal } from '../../grants/refusal.js'
import { searchLedger } from '../../store/ledger/search.js'
import { nothing } from '../framework/route.js'
import { budgetSchema, remark } from '../schemas.js'
import { budgetView, lineageOf } from '../views.js'
import type { AdminApi } from './app.js'

type RunServices = ServicesWith<'authenticator' | 'queries' | 'refusals'>

/** Keeps whatever is between the two ends from closing a quiet connection. */
const HEARTBEAT_MS = 20_000
const MAX_ATTENDED = 10_000
const MAX_REFUSALS_READ = 5000
const MAX_REFUSAL_ROWS = 20

const statementSchema = budgetSchema.extend({
  refusals: z.array(z.object({ code: z.string(), operation: z.string(), target: z.string(), count: z.number() })),
  refused: z.number().describe('How many requests were refused in all'),
  more: z.boolean().describe('The ledger has refusals past those that were counted'),
})

export type RunStatement = z.input<typeof statementSchema>

/** Who is using the gateway for a run, so that one started for runs knows when to stop. */
export class Runs {
  attended = 0
  private lastUse = performance.now()

  touch(): void {
    this.lastUse = performance.now()
  }

  get idleMs(): number {
    if (this.attended > 0) this.touch()
    return performance.now() - this.lastUse
  }
}

export function addRunRoutes(api: AdminApi, services: RunServices, runs: Runs, running: () => boolean): void {
  const { store, log } = services

  api.add(
    {
      method: 'POST',
      path: '/v1/grants/:id/attend',
      summary: 'Tie a grant to this connection: the reply stays open, and the grant is revoked when you hang up',
      roles: ['issuer'],
      input: nothing,
      output: z.string(),
    },
    async ({ who, id, context, cancellation }) => {
      const grant = await lineageOf(services, id)
      if (grant instanceof Refusal) return grant
      if (runs.attended >= MAX_ATTENDED) return new Refusal('overloaded', `The limit is ${MAX_ATTENDED} runs at once.`)
      let heartbeat: NodeJS.Timeout | undefined
      const leave = (): void => {
        clearInterval(heartbeat)
        runs.attended--
        runs.touch()
        // A gateway that stops hangs up on everyone, and their grants outlast its restart.
        if (!running()) return
        revoke(store, id, { by: who.name, reason: 'Its run is gone.' }).catch((err) =>
          log.error({ err, grant: id }, 'the grant of a run that is gone was not revoked'),
        )
      }
      runs.attended++
      if (cancellation.cancelled) {
        leave()
        return ''
      }
      const body = new ReadableStream({
        start(controller) {
          const beat = (): void => controller.enqueue(Buffer.from('\n'))
          beat()
          heartbeat = setInterval(beat, HEARTBEAT_MS)
        },
        cancel: () => clearInterval(heartbeat),
      })
      context.env.outgoing.once('close', leave)
      return new Response(body, { headers: { 'content-type': 'text/plain', 'transfer-encoding': 'chunked' } })
    },
  )

  api.add(
    {
      method: 'POST',
      path: '/v1/grants/:id/finish',
      summary: 'Revoke a grant, and get a statement of what its tree used and was refused',
      roles: ['issuer'],
      input: section({ reason: remark.optional() }),
      output: statementSchema,
    },
    async ({ who, id, input }) => {
      const revoked = await revoke(store, id, { by: who.name, reason: input.reason })
      if (revoked instanceof Refusal) return revoked
      const refusals = await refusalsOf(services, id)
      const budget = await budgetView(services, id)
      return budget instanceof Refusal ? budget : { ...budget, ...refusals }
    },
  )
}

async function refusalsOf(
  services: RunServices,
  root: string,
): Promise<Pick<RunStatement, 'refusals' | 'refused' | 'more'>> {
  const { store } = services
  await services.refusals.flush()
  await store.flush()
  const filter = { root, event: 'refuse' }
  const { entries, more } = await searchLedger(store.reader, { filter, direction: 'forward', limit: MAX_REFUSALS_READ })
  const rows = new Map<string, RunStatement['refusals'][number]>()
  let refused = 0
  for (const { code = '', operation = '', target: whole = '', count = 1 } of entries) {
    const target = whole.replace(/\?.*/s, '')
    const key = `${code} ${operation} ${target}`
    rows.set(key, { code, operation, target, count: count + (rows.get(key)?.count ?? 0) })
    refused += count
  }
  const refusals = [...rows.values()].sort((a, b) => b.count - a.count).slice(0, MAX_REFUSAL_ROWS)
  return { refusals, refused, more }
}
