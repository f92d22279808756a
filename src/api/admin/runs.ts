// The routes for `metegate run`. A run "attends" its grant by holding a connection open, so that the grant is revoked
// even if the run is killed.
import { z } from 'zod'
import { section } from '../../config/values.js'
import { revoke, revokeIfDrained } from '../../gate/lifecycle/amend.js'
import type { ServicesWith } from '../../gate/open.js'
import { Refusal } from '../../grants/refusal.js'
import { searchLedger } from '../../store/ledger/search.js'
import type { AdminApi } from '../framework/route.js'
import { budgetSchema, remark } from '../schemas.js'
import { budgetView, lineageOf } from '../views.js'
import { Attendance } from './run-attendance.js'
import { spendQuery, spendReportSchema, spendSource, sumSpend } from './spend.js'

type RunServices = ServicesWith<'authenticator' | 'queries' | 'refusals' | 'approvals'>

/** How often a byte is sent, so that no proxy on the way closes a quiet connection. Many do so after a minute. */
const HEARTBEAT_MS = 20_000
/** Bounds the connections that runs hold open. Like the bounds on a statement below, it is a round guess. */
const MAX_ATTENDED = 10_000
const MAX_REFUSALS_READ = 5000
const MAX_REFUSAL_ROWS = 20
/** The row for background traffic names only this many hosts, so that it stays one line. */
const MAX_BACKGROUND_HOSTS = 3
const MAX_ADVICE_LINES = 5
/** The refusals whose cure is in their detail, and cannot be told from their code. */
const CODES_WITH_ADVICE = new Set<string | undefined>(['gave_up', 'upstream_failed'])

const statementSchema = budgetSchema.extend({
  refusals: z.array(z.object({ code: z.string(), operation: z.string(), target: z.string(), count: z.number() })),
  refused: z.number().describe('How many requests were refused in all'),
  advice: z
    .array(z.string())
    .describe('Why requests could not be sent, and what to change so that clients do not give up while they wait'),
  more: z.boolean().describe('The ledger has refusals past those that were counted'),
  spend: spendReportSchema.describe("What a root grant's tree spent, by model"),
})

export type RunStatement = z.input<typeof statementSchema>

/** Tracks how runs use the gateway, so that one that was started for them knows when to stop. */
export class Runs {
  /** How many runs hold a connection open. */
  attended = 0
  private lastUse = performance.now()

  /** Notes that a run has just used the gateway. */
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
  const attendance = new Attendance(services)

  api.post('/v1/grants/:id/attend', {
    summary:
      'Tie a grant to this connection: the reply stays open, with a line of JSON for each new approval in its tree, and the grant is revoked when the last such connection to this node closes',
    roles: ['issuer'],
    teams: 'grant',
    output: z.string(),
    handler: async ({ caller, id, context, cancellation }) => {
      const grant = await lineageOf(services, id)
      if (grant instanceof Refusal) return grant
      if (runs.attended >= MAX_ATTENDED) return new Refusal('overloaded', `The limit is ${MAX_ATTENDED} runs at once.`)
      let heartbeat: NodeJS.Timeout | undefined
      let send: ((text: string) => void) | undefined
      const leave = attendance.add(id, (notice) => send?.(`${JSON.stringify(notice)}\n`))
      const onHangUp = (): void => {
        clearInterval(heartbeat)
        const wasLast = leave()
        runs.attended--
        runs.touch()
        // A gateway that stops hangs up on everyone, and their grants outlast its restart.
        if (!running() || !wasLast) return
        revoke(store, id, { by: caller.name, reason: 'Its run is gone.' }).catch((err) =>
          log.error({ err, grant: id }, 'the grant of a run that is gone was not revoked'),
        )
      }
      runs.attended++
      if (cancellation.cancelled) {
        onHangUp()
        return ''
      }
      const body = new ReadableStream({
        start(controller) {
          send = (text): void => controller.enqueue(Buffer.from(text))
          send('\n')
          heartbeat = setInterval(() => send?.('\n'), HEARTBEAT_MS)
        },
        cancel(): void {
          send = undefined
        },
      })
      context.env.res.on('close', onHangUp)
      return new Response(body, { headers: { 'content-type': 'text/plain', 'transfer-encoding': 'chunked' } })
    },
  })

  api.post('/v1/grants/:id/finish', {
    summary: 'Revoke a grant, and get a statement of what its tree used and was refused',
    roles: ['issuer'],
    teams: 'grant',
    input: section({
      reason: remark.optional(),
      drain: z
        .boolean()
        .optional()
        .describe('While model calls are open, only stop new requests, and refuse with `budget_held`. Ask again later'),
    }),
    output: statementSchema,
    handler: async ({ caller, id, input }) => {
      const end = input.drain ? revokeIfDrained : revoke
      const revoked = await end(store, id, { by: caller.name, reason: input.reason })
      if (revoked instanceof Refusal) return revoked
      const refusals = await refusalsOf(services, id)
      const budget = await budgetView(services, id)
      if (budget instanceof Refusal) return budget
      const query = spendQuery.parse({ by: 'model', grant: id, since: budget.issued_at })
      const spend = await sumSpend(await spendSource(store), query)
      return spend instanceof Refusal ? spend : { ...budget, ...refusals, spend }
    },
  })
}

/** Counts the refusals of a tree of grants, by code, operation and target. Background traffic gets one last row. */
async function refusalsOf(
  services: RunServices,
  root: string,
): Promise<Pick<RunStatement, 'refusals' | 'refused' | 'advice' | 'more'>> {
  const { store } = services
  await services.refusals.flush()
  await store.flush()
  const filter = { root, event: 'refuse' }
  const { entries, more } = await searchLedger(store.reader, { filter, direction: 'forward', limit: MAX_REFUSALS_READ })
  const rows = new Map<string, RunStatement['refusals'][number]>()
  const background = { count: 0, hosts: new Set<string>() }
  let refused = 0
  for (const { code = '', operation = '', target: whole = '', count = 1, host, data } of entries) {
    refused += count
    if (data?.background === true) {
      background.count += count
      background.hosts.add(host ?? whole.replace(/\/.*/s, ''))
      continue
    }
    const target = whole.replace(/\?.*/s, '')
    const key = `${code} ${operation} ${target}`
    rows.set(key, { code, operation, target, count: count + (rows.get(key)?.count ?? 0) })
  }
  const refusals = [...rows.values()].sort((a, b) => b.count - a.count).slice(0, MAX_REFUSAL_ROWS)
  const hosts = [...background.hosts].slice(0, MAX_BACKGROUND_HOSTS).join(', ')
  if (background.count > 0)
    refusals.push({
      code: 'background',
      operation: 'telemetry and WebSocket attempts at',
      target: hosts,
      count: background.count,
    })
  const advice = new Set(entries.flatMap(({ code, detail }) => (CODES_WITH_ADVICE.has(code) && detail ? detail : [])))
  return { refusals, refused, advice: [...advice].slice(0, MAX_ADVICE_LINES), more }
}
