import { z } from 'zod'
import type { Team } from '../../auth/team.js'
import { asVoter } from '../../auth/users.js'
import { narrowingKeys, quota, toNarrowing } from '../../config/sections/profile.js'
import { count, period, section } from '../../config/values.js'
import { extendAncestors, raise, revoke } from '../../gate/lifecycle/amend.js'
import { barKey } from '../../gate/lifecycle/bars.js'
import { liveDescendants } from '../../gate/lifecycle/descendants.js'
import type { GatewayServices, ServicesWith } from '../../gate/open.js'
import { type Grant, type GrantStatus, headerOf } from '../../grants/grant.js'
import { amountsSpent } from '../../grants/meters/meter.js'
import { Refusal } from '../../grants/refusal.js'
import type { Store } from '../../store/store.js'
import { DESCENDANT_COUNTS, GRANTS } from '../../store/tables.js'
import { namesOrNone } from '../../syntax/messages.js'

import type { AdminApi } from '../framework/route.js'
import {
  budgetSchema,
  grantSummarySchema,
  issuedSchema,
  label,
  optionalText,
  remark,
  renewalKeys,
  renewedSchema,
} from '../schemas.js'
import { budgetView, issuedView, lineageOf, renewAndView } from '../views.js'
import { addBar, barTargetIn } from './contracts.js'
import { grantFilter, SELECTORS, selectGrants, selectorKeys } from './selection.js'
import { readMeters } from './shortages.js'
import { hasBars } from './teams.js'

export type GrantSummary = z.input<typeof grantSummarySchema>

const grantPageSchema = z.object({
  grants: z.array(grantSummarySchema),
  next: optionalText.describe('`before` for the next page'),
})
export type GrantPage = z.input<typeof grantPageSchema>

/** Bounds the size of one reply. The value is a round guess. */
const MAX_GRANTS_PER_PAGE = 1000

export function addGrantRoutes(api: AdminApi, services: GatewayServices): void {
  const { store } = services

  api.post('/v1/grants', {
    summary:
      'Issue a grant, narrower than its profile if you like. A repeat with the same Idempotency-Key header gives the same grant',
    roles: ['issuer'],
    teams: 'filtered',
    input: section({ profile: z.string(), agent: label, task: label, purpose: remark.optional(), ...narrowingKeys }),
    output: issuedSchema,
    creates: true,
    handler: async ({ caller, input, context }) => {
      const profiles = [...services.config.value.profiles.keys()].filter((profile) => caller.team.has(profile))
      if (caller.team.isLimited && !profiles.includes(input.profile)) {
        return new Refusal('forbidden', `Your role is limited to these profiles: ${namesOrNone(profiles)}.`)
      }
      const idempotencyKey = context.req.header('idempotency-key')
      const request = { ...input, narrowing: toNarrowing(input), by: caller.name, idempotencyKey }
      return issuedView(services, await services.issuer.issue(request))
    },
  })

  api.get('/v1/grants', {
    summary: 'Grants, the newest first',
    roles: ['issuer', 'auditor'],
    teams: 'filtered',
    input: section({ ...grantFilter.shape, limit: count.default(100) }),
    output: grantPageSchema,
    handler: async ({ caller, input }) => {
      const grants: [Grant, GrantStatus][] = []
      const page = async (next?: string): Promise<GrantPage> => ({
        grants: await Promise.all(grants.map(([grant, status]) => grantSummary(services, grant, status))),
        next,
      })
      for await (const [grant, status] of selectGrants(store, caller.team, input)) {
        if (grants.length >= Math.min(input.limit, MAX_GRANTS_PER_PAGE)) return page(grants.at(-1)?.[0].id)
        grants.push([grant, status])
      }
      return page()
    },
  })

  api.get('/v1/grants/:id', {
    summary: 'A grant and its budget',
    roles: ['issuer', 'auditor'],
    teams: 'grant',
    output: budgetSchema,
    handler: ({ id }) => budgetView(services, id),
  })

  api.post('/v1/grants/revoke', {
    summary: 'Revoke a grant by id, or every active grant that matches; each with its subtree',
    roles: ['issuer'],
    teams: 'filtered',
    input: section({ id: optionalText, ...selectorKeys, reason: remark.optional() }).refine(
      (input) => (input.id === undefined) === SELECTORS.some((key) => input[key] !== undefined),
      'name either an id, or an agent, task, profile, workload, subject or site',
    ),
    output: z.object({ revoked: z.array(z.string()) }),
    handler: async ({ caller, input: { reason, ...input } }) => {
      const { team } = caller
      if (input.id !== undefined && !team.has((await store.peek(GRANTS.key(input.id)))?.profile)) {
        return new Refusal('not_found', `There is no grant ${input.id}.`)
      }
      const mayBar = hasBars(team, services.config.value)
      const barTarget = mayBar ? barTargetIn(input) : undefined
      const bars = mayBar && barTarget === undefined
      const misnamed = barTarget && (await addBar(services, barTarget, { by: caller.name, reason }))
      if (misnamed !== undefined) return misnamed
      const ids = input.id === undefined ? [] : [input.id]
      if (input.id === undefined) {
        for await (const [grant] of selectGrants(store, team, { status: 'active', ...input })) ids.push(grant.id)
      }
      const results = await Promise.all(ids.map((id) => revoke(store, id, { by: caller.name, reason, bars })))
      const refusal = results.find((result) => result instanceof Refusal)
      if (refusal !== undefined) return refusal
      const others = bars ? await otherContracts(store, team, ids) : []
      await Promise.all(others.map((id) => revoke(store, id, { by: caller.name, reason, bars: false })))
      return { revoked: [...ids, ...others] }
    },
  })

  api.post('/v1/grants/:id/raise', {
    summary: "Raise a live grant's limits, or put off its end by `extend`",
    roles: [],
    teams: 'grant',
    input: section({
      limits: quota.optional(),
      extend: period.optional(),
      ancestors: z.boolean().optional().describe('Also put off the end of each ancestor that would end before it'),
      reason: remark.optional(),
    }).refine(({ limits, extend }) => (limits ?? extend) !== undefined, 'give `limits` or `extend`'),
    output: budgetSchema,
    handler: async ({ caller, id, input }) => {
      const change = { ...input, extendMs: input.extend, by: caller.name }
      const refusal = input.ancestors ? await extendAncestors(store, id, change) : undefined
      const raised = refusal ?? (await raise(store, id, change))
      return raised instanceof Refusal ? raised : budgetView(services, id)
    },
  })

  api.post('/v1/grants/:id/renew', {
    summary: "Renew an allowance on your word. Where its rule needs someone else's, they are asked",
    roles: ['issuer', 'approver'],
    teams: 'grant',
    input: section(renewalKeys),
    output: renewedSchema,
    handler: async ({ caller, id, input, cancellation }) => {
      const grant = await lineageOf(services, id)
      if (grant instanceof Refusal) return grant
      // A user who must sign has no vote here, since a signature is of an approval that exists already.
      const voter = caller.key === undefined ? asVoter(caller) : undefined
      return renewAndView(services, grant, { ...input, waitMs: input.wait ?? 0, voter, cancellation })
    },
  })
}

/** Finds the active contracts of the workloads that were barred by revoking these grants. */
async function otherContracts(store: Store, team: Team, revoked: string[]): Promise<string[]> {
  const barred = new Set<string | undefined>()
  for (const id of revoked) {
    const name = (await store.peek(GRANTS.key(id)))?.workload
    if (name === undefined) continue
    const key = barKey({ kind: 'workload', name })
    if (await store.view([key], (rows) => rows.get(key))) barred.add(name)
  }
  if (barred.size === 0) return []
  const ids: string[] = []
  for await (const [grant] of selectGrants(store, team, { status: 'active', having: 'workload' })) {
    if (barred.has(grant.workload)) ids.push(grant.id)
  }
  return ids
}

/** Describes a grant for a list. The row is read again, since the listed one may have older meters. */
export async function grantSummary(
  services: ServicesWith<'authenticator'>,
  listed: Grant,
  status: GrantStatus,
): Promise<GrantSummary> {
  const { store, authenticator } = services
  const lineage = await authenticator.lineage(listed.id)
  const { grants = [], shortages = [], left } = (lineage && (await readMeters(services, lineage))) ?? {}
  const [grant = listed] = grants
  const countsKey = DESCENDANT_COUNTS.key(listed.id)
  return {
    ...headerOf(grant, status, store.corrections),
    used: amountsSpent(grant.usage),
    limits: grant.limits.totals,
    remaining: left?.remaining ?? {},
    of: left?.limits ?? {},
    spent: [...new Set(shortages.map(({ name }) => name))],
    descendants:
      status === 'active' ? await store.view([countsKey], (rows) => liveDescendants(rows.get(countsKey), rows.now)) : 0,
  }
}
