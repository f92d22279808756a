import type { Context } from 'hono'
import { z } from 'zod'
import { isSession } from '../../auth/sessions.js'
import { OPERATOR, ROLES, type User, type Users } from '../../auth/users.js'
import { list, name, section } from '../../config/values.js'
import type { ServicesWith } from '../../gate/open.js'
import { Refusal } from '../../grants/refusal.js'
import { nothing } from '../framework/route.js'
import type { AdminApi } from './app.js'
import { tokenIn } from './sessions.js'

const userSchema = z.object({
  name: z.string(),
  roles: z.array(z.enum(ROLES)),
  groups: z.array(z.string()),
  key: z.string().optional(),
})

/** Not like the id of a grant, since both stand under `by` in the ledger. */
const userName = z
  .string()
  .regex(/^(?!g_)[\p{L}\p{N}][\p{L}\p{N}_.@+-]{0,99}$/u, 'a name is letters, digits and _ . @ + -')

export function addUserRoutes(api: AdminApi, services: ServicesWith<'approvals'>, users: Users): void {
  /** Votes end before the token, so that a failure leaves something to retry, and again for those cast meanwhile. */
  const endingVotes = async <R>(voter: string, { name: by }: User, endToken: () => Promise<R>): Promise<R> => {
    await services.approvals.cancelVotedBy(voter, by)
    const result = await endToken()
    await services.approvals.cancelVotedBy(voter, by)
    return result
  }

  api.add(
    { method: 'GET', path: '/v1/me', summary: 'Who you are', roles: ROLES, input: nothing, output: userSchema },
    async ({ who }) => who,
  )

  api.add(
    {
      method: 'GET',
      path: '/v1/users',
      summary: 'All users',
      roles: ['auditor'],
      input: nothing,
      output: z.array(userSchema),
    },
    () => users.list(),
  )

  api.add(
    {
      method: 'POST',
      path: '/v1/users',
      summary: 'Add a user. The token is shown this once',
      roles: [],
      input: section({
        name: userName,
        roles: list(z.enum(ROLES)).refine((roles) => roles.length > 0, 'give at least one role'),
        groups: list(name).default([]),
        key: z.string().max(1000).optional(),
      }),
      output: userSchema.extend({ token: z.string() }),
      creates: true,
    },
    async ({ who, input, context }) => {
      const token = whyNoToken(context) ?? (await users.add(input, who.name))
      return token instanceof Refusal ? token : { ...input, token }
    },
  )

  api.add(
    {
      method: 'DELETE',
      path: '/v1/users/:id',
      summary: 'Remove a user',
      roles: [],
      input: nothing,
      output: z.object({ removed: z.string() }),
    },
    async ({ who, id }) => {
      if (id === OPERATOR.name) return new Refusal('forbidden', 'The operator cannot be removed. Rotate its token.')
      const removed = await endingVotes(id, who, () => users.remove(id, who.name))
      return removed instanceof Refusal ? removed : { removed: id }
    },
  )

  api.add(
    {
      method: 'POST',
      path: '/v1/users/:id/rotate',
      summary: "Replace a user's token, or the operator's. The old one and its sessions stop working at once",
      roles: [],
      input: nothing,
      output: z.object({ name: z.string(), token: z.string() }),
    },
    async ({ who, id, context }) => {
      const token = whyNoToken(context) ?? (await endingVotes(id, who, () => users.rotate(id, who.name)))
      return token instanceof Refusal ? token : { name: id, token }
    },
  )

  api.add(
    {
      method: 'GET',
      path: '/v1/notify/secret',
      summary: 'The secret that signs webhooks',
      roles: [],
      input: nothing,
      output: z.object({ secret: z.string() }),
    },
    async () => ({ secret: services.notifier.secret }),
  )
}

function whyNoToken(context: Context): Refusal | undefined {
  if (!isSession(tokenIn(context))) return undefined
  return new Refusal('forbidden', "A session cannot make a token that outlasts it. Use the user's own token.")
}
