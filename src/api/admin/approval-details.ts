// What only an approver is told of a call: whether its budget will cover it, and what came of it.
import { z } from 'zod'
import { listOpen } from '../../gate/approvals/pending.js'
import { OpenCosts, shortfallOf } from '../../gate/approvals/shortfall.js'
import type { ServicesWith } from '../../gate/open.js'
import { type Approval, isOpen, type Voter } from '../../grants/attestation/approval.js'
import { dateOf } from '../../grants/dates.js'
import { Refusal } from '../../grants/refusal.js'
import type { Recorded } from '../../ledger/entry.js'
import { searchLedger } from '../../store/ledger/search.js'
import type { Store } from '../../store/store.js'
import { APPROVALS } from '../../store/tables.js'
import { amount, approvalSchema, optionalText } from '../schemas.js'
import { approvalView } from '../views.js'

/** The search for what came of a call takes no longer than this, so that its card opens promptly. */
const SEARCH_MS = 150
/** The entries that one search asks for. The value is a round guess. */
const PAGE_SIZE = 500

export const approvalDetailsSchema = approvalSchema.extend({
  shortfall: z
    .object({
      kind: z.enum(['allow', 'limits', 'pool', 'workload']),
      grant: optionalText,
      allowance: optionalText,
      unit: z.string(),
      left: amount,
      needed: amount,
      others: amount.optional().describe('What other open approvals would take, if the call would fit without them'),
    })
    .optional()
    .describe('A meter that cannot cover the call as things stand'),
  outcome: z
    .object({
      at: z.string(),
      result: z.enum(['refused', 'running', 'ok', 'error', 'cut', 'broken', 'not_sent', 'unknown']),
      status: z.number().optional(),
      code: optionalText,
    })
    .optional()
    .describe('What came of the call after it was approved'),
})
export type ApprovalDetails = z.input<typeof approvalDetailsSchema>

type DetailServices = ServicesWith<'approvals' | 'authenticator' | 'queries'>

/** Describes an approval as `approvalView` does, and adds what lies ahead of its call or behind it. */
export async function approvalDetails(
  services: DetailServices,
  approval: Approval | Refusal,
  reader: Voter,
  openCosts?: OpenCosts,
): Promise<ApprovalDetails | Refusal> {
  const view = await approvalView(services, approval, reader)
  if (approval instanceof Refusal || view instanceof Refusal || approval.kind !== 'call') return view
  const { store, authenticator } = services
  const grant = isOpen(approval, store.now()) ? await authenticator.lineage(approval.grant ?? '') : undefined
  const shortfall = grant && (await shortfallOf(services, grant, approval, openCosts ?? (await readOpenCosts(store))))
  const mayHaveRun = view.status !== 'pending' && approval.denial === undefined && approval.votes.length > 0
  return { ...view, shortfall, outcome: mayHaveRun ? await outcomeOf(store, approval) : undefined }
}

/** Sums the costs of the calls that are pending, or approved and not yet made. */
export async function readOpenCosts(store: Store): Promise<OpenCosts> {
  const costs = new OpenCosts()
  for (const summary of await listOpen(store)) {
    const current = summary.approved && (await store.peek(APPROVALS.key(summary.binding)))
    if (!current || (current.id === summary.id && !current.used)) costs.add(summary)
  }
  return costs
}

/** Follows the grant's entries from the last vote to the call's settle. A refusal stands unless a draw follows it. */
async function outcomeOf(store: Store, approval: Approval): Promise<ApprovalDetails['outcome']> {
  await store.flush()
  const deadline = performance.now() + SEARCH_MS
  const since = dateOf(approval.asked_at, store.corrections)
  const until = approval.used ? undefined : dateOf(approval.expires_at, store.corrections)
  let found: Recorded | undefined
  let page: Awaited<ReturnType<typeof searchLedger>> | undefined
  do {
    const withinMs = deadline - performance.now()
    const search = { filter: { grant: approval.grant, since, until }, cursor: page?.cursor, limit: PAGE_SIZE, withinMs }
    page = await searchLedger(store.reader, search)
    for (const entry of page.entries) {
      const { event, time: at, outcome: result = 'unknown', status } = entry
      if (event === 'settle' && entry.draw === found?.id) return { at, result, status }
      if (found?.event !== 'draw' && isAttemptOf(approval, entry)) found = entry
    }
  } while (page.more && performance.now() < deadline)
  // A search that ran out of time may have missed the end, and to say nothing is better than to mislead.
  if (found === undefined || page.more) return undefined
  return { at: found.time, result: found.event === 'draw' ? 'running' : 'refused', code: found.code }
}

function isAttemptOf({ id }: Approval, { event, code, approval, attestation }: Recorded): boolean {
  if (event === 'draw') return attestation?.some((evidence) => evidence.approval === id) === true
  return event === 'refuse' && approval === id && code !== 'approval_required'
}
