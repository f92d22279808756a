import { z } from 'zod'
import { narrowingKeys, toNarrowing } from '../../config/sections/profile.js'
import { list, name, section } from '../../config/values.js'
import type { Caller } from '../../gate/authenticate.js'
import { revoke, stepDown } from '../../gate/lifecycle/amend.js'
import type { Lineage } from '../../gate/lineage.js'
import type { GatewayServices } from '../../gate/open.js'
import { countsTowards, type Voter } from '../../grants/attestation/approval.js'
import { CLASSES } from '../../grants/operation.js'
import { Refusal } from '../../grants/refusal.js'
import { bearerToken } from '../../http/headers.js'
import { GRANTS } from '../../store/tables.js'
import { openApi } from '../framework/openapi.js'
import { JsonApi } from '../framework/route.js'
import {
  approvalSchema,
  budgetSchema,
  issuedSchema,
  label,
  remark,
  renewalKeys,
  renewedSchema,
  wait,
} from '../schemas.js'
import { approvalView, approvalViews, budgetView, issuedView, lineageOf, renewAndView } from '../views.js'

/** Bounds a request to delegate, since compiling its rules blocks the event loop and its terms are stored for good. */
const MAX_DELEGATION_BYTES = 64 * 1024

/** Serves `/v1/` on the gateway port: what the holder of a grant can do about that grant. */
export function agentApi(services: GatewayServices): JsonApi<Caller> {
  const api = new JsonApi<Caller>(
    async ({ req }) => services.gate.identify(bearerToken(req.header('authorization'))),
    services,
  )
  api.app.get('/v1/openapi.json', (context) => context.json(openApi('Metegate agent API', api.routes)))
  addGrantRoutes(api, services)
  addChildRoutes(api, services)
  addApprovalRoutes(api, services)
  return api
}

function addGrantRoutes(api: JsonApi<Caller>, services: GatewayServices): void {
  const { store } = services

  api.get('/v1/grant', {
    summary: 'The budget',
    output: budgetSchema,
    handler: async ({ caller }) => {
      const budget = await budgetView(services, caller.grant)
      if (budget instanceof Refusal || budget.status === 'active') return budget
      const ended = await services.queries.ended(caller.grant)
      return ended === undefined ? budget : ended.with({ budget })
    },
  })

  api.delete('/v1/grant', {
    summary: 'Give the grant up',
    output: budgetSchema,
    handler: async ({ caller }) => {
      await revoke(store, caller.grant.id, { by: 'holder' })
      return budgetView(services, caller.grant)
    },
  })

  api.post('/v1/grant/renew', {
    summary: 'Ask for more quota or time; or, with `grant`, give it to a child',
    input: section({ ...renewalKeys, grant: z.string().optional() }),
    output: renewedSchema,
    handler: async ({ caller, input, cancellation }) => {
      const grant = input.grant === undefined ? caller.grant : await findDescendant(services, caller, input.grant)
      if (grant instanceof Refusal) return grant
      const voter = input.grant === undefined ? undefined : asOrchestrator(caller)
      return renewAndView(services, grant, { ...input, waitMs: input.wait, voter, cancellation })
    },
  })

  api.post('/v1/grant/step-down', {
    summary: 'Keep only some classes or allowances, for good; by default, reads',
    input: section({ classes: list(z.enum(CLASSES)).optional(), allow: list(name).optional() }),
    output: budgetSchema,
    handler: async ({ caller, input }) => {
      const unknown = input.allow?.find((allowance) => caller.grant.members[0]?.terms.named(allowance) === undefined)
      if (unknown !== undefined)
        return new Refusal('invalid_request', `This grant has no allowance named "${unknown}".`)
      const keep = { classes: input.classes ?? (input.allow ? undefined : ['read' as const]), allowances: input.allow }
      const done = await stepDown(store, caller.grant.id, keep)
      return done instanceof Refusal ? done : budgetView(services, caller.grant)
    },
  })
}

function addChildRoutes(api: JsonApi<Caller>, services: GatewayServices): void {
  api.post('/v1/grant/delegate', {
    summary: 'Issue a narrower grant to a subagent; omitted parts are inherited',
    input: section({ agent: label.optional(), task: label.optional(), purpose: remark.optional(), ...narrowingKeys }),
    output: issuedSchema,
    maxBytes: MAX_DELEGATION_BYTES,
    handler: async ({ caller, input }) =>
      issuedView(services, await services.issuer.delegate(caller.grant, input, toNarrowing(input))),
  })

  api.delete('/v1/grant/children/:id', {
    summary: 'Revoke a descendant',
    output: budgetSchema,
    handler: async ({ caller, id }) => {
      const child = await findDescendant(services, caller, id)
      if (child instanceof Refusal) return child
      await revoke(services.store, id, { by: caller.grant.id })
      return budgetView(services, child)
    },
  })
}

function addApprovalRoutes(api: JsonApi<Caller>, services: GatewayServices): void {
  api.get('/v1/approvals', {
    summary: 'Pending approvals: your own, and those of children that you can attest',
    output: z.array(approvalSchema),
    handler: async ({ caller }) =>
      (await services.queries.ended(caller.grant)) ??
      approvalViews(
        services,
        (await services.approvals.pending()).filter(
          ({ grant, needs }) =>
            grant === caller.grant.id || needs.some((need) => countsTowards(asOrchestrator(caller), need)),
        ),
      ),
  })

  api.get('/v1/approvals/:id', {
    summary: 'An approval of yours or of a descendant; with `wait`, once it is decided',
    input: section({ wait: wait.default(0) }),
    output: approvalSchema,
    handler: async ({ caller, id, input, cancellation }) => {
      const approval = await services.approvals.find(id)
      const owner =
        approval?.grant === caller.grant.id || (await findDescendant(services, caller, approval?.grant ?? ''))
      if (approval === undefined || owner instanceof Refusal)
        return new Refusal('not_found', `There is no approval ${id}.`)
      const ended = await services.queries.ended(caller.grant)
      if (ended !== undefined) return ended
      const unwatch = services.activeRequests.onGrantEnd(caller.grant, (why) => cancellation.cancel(why))
      const decided = await services.approvals.hold(approval, input.wait, cancellation).finally(unwatch)
      return cancellation.reason ?? approvalView(services, decided)
    },
  })

  api.post('/v1/approvals/:id/attest', {
    summary: "Answer a child's request as its orchestrator. It counts only where the rule is `orchestrator`",
    input: section({ verdict: z.enum(['approve', 'deny']).default('approve'), reason: remark.optional() }),
    output: approvalSchema,
    handler: async ({ caller, id, input }) =>
      (await services.queries.ended(caller.grant)) ??
      approvalView(services, await services.approvals.decide(id, { ...input, voter: asOrchestrator(caller) })),
  })
}

/** The holder of a grant as a voter. A holder never counts as a person, and can vote only for its children. */
function asOrchestrator({ grant }: Caller): Voter {
  return { name: grant.id, person: false, issuer: false, groups: [], holds: grant.id }
}

async function findDescendant(services: GatewayServices, caller: Caller, id: string): Promise<Lineage | Refusal> {
  const lineage = await lineageOf(services, id)
  const below = !(lineage instanceof Refusal) && lineage.keys.indexOf(GRANTS.key(caller.grant.id)) > 0
  return below ? lineage : new Refusal('not_found', `This grant has no descendant ${id}.`)
}
