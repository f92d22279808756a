import type { Context } from 'hono'
import { z } from 'zod'
import type { People } from '../../auth/people.js'
import { isSession } from '../../auth/sessions.js'
import { OPERATOR, USER_NAME, type User, type Users, userSchema } from '../../auth/users.js'
import { ROLES } from '../../config/roles.js'
import { profilePatterns } from '../../config/sections/team.js'
import { list, name, section } from '../../config/values.js'
import type { ServicesWith } from '../../gate/open.js'
import { Refusal } from '../../grants/refusal.js'
import type { AdminApi } from '../framework/route.js'
import { tokenIn } from './sessions.js'

const userName = z.string().regex(USER_NAME, "a name is letters, digits and _ . @ + ' -")

export function addUserRoutes(api: AdminApi, services: ServicesWith<'approvals'>, users: Users, people: People): void {
  /**
   * Ends a user's token and cancels their votes. The votes go first, so that a failed call can be repeated, and again
   * afterwards, for those that were cast meanwhile.
   */
  const withVotesCancelled = async <R>(voter: string, { name: by }: User, endToken: () => Promise<R>): Promise<R> => {
    await services.approvals.cancelVotedBy(voter, by)
    const result = await endToken()
    await services.approvals.cancelVotedBy(voter, by)
    return result
  }

  api.get('/v1/me', {
    summary: 'Who you are',
    roles: ROLES,
    teams: 'personal',
    output: userSchema,
    handler: async ({ caller: { team: _team, ...user } }) => user,
  })

  api.get('/v1/users', {
    summary: 'All users, and the people who are signed in through the identity provider',
    roles: ['auditor'],
    teams: 'refused',
    output: z.array(userSchema),
    handler: async () => [...(await users.list()), ...(await people.list())],
  })

  api.post('/v1/users', {
    summary: 'Add a user. The token is shown this once',
    roles: [],
    teams: 'refused',
    input: section({
      name: userName,
      roles: list(z.enum(ROLES)).refine((roles) => roles.length > 0, 'give at least one role'),
      groups: list(name).default([]),
      profiles: profilePatterns.optional(),
      key: z.string().max(1000).optional(),
    }),
    output: userSchema.extend({ token: z.string() }),
    creates: true,
    handler: async ({ caller, input, context }) => {
      const token = refuseSession(context) ?? (await users.add(input, caller.name))
      return token instanceof Refusal ? token : { ...input, token }
    },
  })

  api.delete('/v1/users/:id', {
    summary: 'Remove a user, or end the sessions of a person who signed in through the identity provider',
    roles: [],
    teams: 'refused',
    output: z.object({ removed: z.string() }),
    handler: async ({ caller, id }) => {
      if (id === OPERATOR.name) return new Refusal('forbidden', 'The operator cannot be removed. Rotate its token.')
      const removed = await withVotesCancelled(id, caller, async () => {
        const wasSignedIn = await people.remove(id, caller.name)
        const result = await users.remove(id, caller.name)
        return wasSignedIn && result instanceof Refusal && result.code === 'not_found' ? true : result
      })
      return removed instanceof Refusal ? removed : { removed: id }
    },
  })

  api.post('/v1/users/:id/rotate', {
    summary: "Replace a user's token, or the operator's. The old one and its sessions stop working at once",
    roles: [],
    teams: 'refused',
    output: z.object({ name: z.string(), token: z.string() }),
    handler: async ({ caller, id, context }) => {
      const token =
        refuseSession(context) ?? (await withVotesCancelled(id, caller, () => users.rotate(id, caller.name)))
      return token instanceof Refusal ? token : { name: id, token }
    },
  })

  api.get('/v1/notify/secret', {
    summary: 'The secret that signs webhooks',
    roles: [],
    teams: 'refused',
    output: z.object({ secret: z.string() }),
    handler: async () => ({ secret: services.notifier.secret }),
  })
}

function refuseSession(context: Context): Refusal | undefined {
  if (!isSession(tokenIn(context))) return undefined
  return new Refusal('forbidden', "A session cannot make a token that outlasts it. Use the user's own token.")
}
