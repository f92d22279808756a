import { z } from 'zod'
import { asVoter } from '../../auth/users.js'
import { narrowingKeys, quota, toNarrowing } from '../../config/sections/profile.js'
import { count, period, section } from '../../config/values.js'
import { requestRenewal } from '../../gate/approvals/renewals.js'
import { raise, revoke } from '../../gate/lifecycle/amend.js'
import { barKey } from '../../gate/lifecycle/bars.js'
import { liveDescendants } from '../../gate/lifecycle/descendants.js'
import type { GatewayServices } from '../../gate/open.js'
import { type Grant, headerOf, type Status } from '../../grants/grant.js'
import { Refusal } from '../../grants/refusal.js'
import type { Store } from '../../store/store.js'
import { DESCENDANT_COUNTS, GRANTS } from '../../store/tables.js'
import { renewalKeys } from '../agent/app.js'
import { nothing } from '../framework/route.js'
import {
  budgetSchema,
  grantSummarySchema,
  issuedSchema,
  label,
  remark,
  renewedSchema,
  statusSchema,
} from '../schemas.js'
import { budgetView, issuedView, lineageOf, renewedView } from '../views.js'
import type { AdminApi } from './app.js'
import { bar, partyIn } from './contracts.js'
import { SELECTORS, select } from './selection.js'

export type GrantSummary = z.input<typeof grantSummarySchema>

export interface GrantPage {
  grants: GrantSummary[]
  next?: string
}

const MAX_PAGE = 1000
const optional = z.string().optional()
const selectorKeys = {
  agent: optional,
  task: optional,
  profile: optional,
  workload: optional,
  subject: optional,
  site: optional,
}

export function addGrantRoutes(api: AdminApi, services: GatewayServices): void {
  const { store } = services

  api.add(
    {
      method: 'POST',
      path: '/v1/grants',
      summary:
        'Issue a grant, narrower than its profile if you like. A repeat with the same Idempotency-Key header gives the same grant',
      roles: ['issuer'],
      input: section({ profile: z.string(), agent: label, task: label, purpose: remark.optional(), ...narrowingKeys }),
      output: issuedSchema,
      creates: true,
    },
    async ({ who, input, context }) => {
      const idempotencyKey = context.req.header('idempotency-key')
      const request = { ...input, narrowing: toNarrowing(input), by: who.name, idempotencyKey }
      return issuedView(services, await services.issuer.issue(request))
    },
  )

  api.add(
    {
      method: 'GET',
      path: '/v1/grants',
      summary: 'Grants, the newest first',
      roles: ['issuer', 'auditor'],
      input: section({
        ...selectorKeys,
        parent: optional.describe("A grant's id, or `none` for the roots of trees"),
        search: optional.describe('Part of an id, agent, task, profile, workload, subject or site'),
        status: statusSchema.optional(),
        before: z
          .string()
          .regex(/^\w{1,64}$/, 'expected the id of a grant')
          .optional(),
        limit: count.default(100),
      }),
      output: z.object({ grants: z.array(grantSummarySchema), next: optional.describe('`before` for the next page') }),
    },
    async ({ input }) => {
      const grants: [Grant, Status][] = []
      const page = async (next?: string): Promise<GrantPage> => ({
        grants: await Promise.all(grants.map(([grant, status]) => summary(store, grant, status))),
        next,
      })
      for await (const [grant, status] of select(store, input)) {
        if (grants.length >= Math.min(input.limit, MAX_PAGE)) return page(grants.at(-1)?.[0].id)
        grants.push([grant, status])
      }
      return page()
    },
  )

  api.add(
    {
      method: 'GET',
      path: '/v1/grants/:id',
      summary: 'A grant and its budget',
      roles: ['issuer', 'auditor'],
      input: nothing,
      output: budgetSchema,
    },
    ({ id }) => budgetView(services, id),
  )

  api.add(
    {
      method: 'POST',
      path: '/v1/grants/revoke',
      summary: 'Revoke a grant by id, or every active grant that matches; each with its subtree',
      roles: ['issuer'],
      input: section({ id: optional, ...selectorKeys, reason: remark.optional() }).refine(
        (input) => (input.id === undefined) === SELECTORS.some((key) => input[key] !== undefined),
        'name either an id, or an agent, task, profile, workload, subject or site',
      ),
      output: z.object({ revoked: z.array(z.string()) }),
    },
    async ({ who, input: { reason, ...input } }) => {
      const party = partyIn(input)
      const misnamed = party && (await bar(services, party, { by: who.name, reason }))
      if (misnamed !== undefined) return misnamed
      const ids = input.id === undefined ? [] : [input.id]
      if (input.id === undefined) {
        for await (const [grant] of select(store, { status: 'active', ...input })) ids.push(grant.id)
      }
      const results = await Promise.all(ids.map((id) => revoke(store, id, { by: who.name, reason, bars: !party })))
      const refusal = results.find((result) => result instanceof Refusal)
      if (refusal !== undefined) return refusal
      const others = party ? [] : await otherContracts(store, ids)
      await Promise.all(others.map((id) => revoke(store, id, { by: who.name, reason, bars: false })))
      return { revoked: [...ids, ...others] }
    },
  )

  api.add(
    {
      method: 'POST',
      path: '/v1/grants/:id/raise',
      summary: "Raise a live grant's limits, or put off its end by `extend`",
      roles: [],
      input: section({ limits: quota.optional(), extend: period.optional(), reason: remark.optional() }).refine(
        ({ limits, extend }) => (limits ?? extend) !== undefined,
        'give `limits` or `extend`',
      ),
      output: budgetSchema,
    },
    async ({ who, id, input }) => {
      const raised = await raise(store, id, { ...input, extendMs: input.extend, by: who.name })
      return raised instanceof Refusal ? raised : budgetView(services, id)
    },
  )

  api.add(
    {
      method: 'POST',
      path: '/v1/grants/:id/renew',
      summary: "Renew an allowance on your word. Where its rule needs someone else's, they are asked",
      roles: ['issuer', 'approver'],
      input: section(renewalKeys),
      output: renewedSchema,
    },
    async ({ who, id, input, cancellation }) => {
      const grant = await lineageOf(services, id)
      if (grant instanceof Refusal) return grant
      // One who must sign can only answer a request that exists already.
      const voter = who.key === undefined ? asVoter(who) : undefined
      return renewedView(
        services,
        grant,
        await requestRenewal(services, grant, { ...input, waitMs: input.wait ?? 0, voter, cancellation }),
      )
    },
  )
}

/** What is still active of the workloads that revoking these grants has barred. The bar keeps more from being made. */
async function otherContracts(store: Store, revoked: string[]): Promise<string[]> {
  const barred = new Set<string | undefined>()
  for (const id of revoked) {
    const name = (await store.peek(GRANTS.key(id)))?.workload
    if (name === undefined) continue
    const key = barKey({ kind: 'workload', name })
    if (await store.view([key], (rows) => rows.get(key))) barred.add(name)
  }
  if (barred.size === 0) return []
  const ids: string[] = []
  for await (const [grant] of select(store, { status: 'active', having: 'workload' })) {
    if (barred.has(grant.workload)) ids.push(grant.id)
  }
  return ids
}

export async function summary(store: Store, listed: Grant, status: Status): Promise<GrantSummary> {
  const [own, brood] = [GRANTS.key(listed.id), DESCENDANT_COUNTS.key(listed.id)]
  const { grant, descendants } = await store.view([own, brood], (rows) => ({
    grant: rows.get(own) ?? listed,
    descendants: status === 'active' ? liveDescendants(rows.get(brood), rows.now) : 0,
  }))
  return {
    ...headerOf(grant, status, store.corrections),
    used: grant.usage.used,
    limits: grant.limits.totals,
    descendants,
  }
}
