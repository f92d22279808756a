import type { Context } from 'hono'
import { z } from 'zod'
import { type AdminSessions, sessionTokenSchema } from '../../auth/sessions.js'
import type { Config } from '../../config/config.js'
import { ROLES } from '../../config/roles.js'
import type { Services } from '../../gate/services.js'
import { Refusal } from '../../grants/refusal.js'
import { bearerToken } from '../../http/headers.js'
import { type AdminApi, nothing } from '../framework/route.js'

/** The one route that takes the code of a sign-in link as its token. */
export const OPEN_SESSION = '/v1/sessions'

const linkSchema = z.object({ url: z.string(), user: z.string(), expires_at: z.string() })
export type SignInLink = z.input<typeof linkSchema>

export function tokenIn({ req }: Context): string {
  return bearerToken(req.header('authorization')) ?? ''
}

export function consoleOrigin({ req }: Context, { admin }: Config): string {
  return admin.url ?? new URL(req.url).origin
}

export function addSessionRoutes(api: AdminApi, services: Services, sessions: AdminSessions): void {
  api.post('/v1/sign-in-links', {
    summary: 'A link that signs you in to the console, once, within ten minutes',
    roles: ROLES,
    teams: 'personal',
    output: linkSchema,
    creates: true,
    handler: async ({ caller, context }) => {
      const link = await sessions.link(tokenIn(context))
      if (link instanceof Refusal) return link
      const base = consoleOrigin(context, services.config.value)
      // The code goes in the fragment, which browsers send to no server, so no proxy can log it.
      return { url: `${base}/console/#${link.token}`, user: caller.name, expires_at: link.expires_at }
    },
  })

  api.post(OPEN_SESSION, {
    summary: "Exchange the code in a sign-in link, or a user's token, for a token that lasts twelve hours",
    roles: ROLES,
    teams: 'personal',
    output: sessionTokenSchema,
    creates: true,
    handler: ({ context }) => sessions.open(tokenIn(context)),
  })

  api.delete('/v1/sessions/current', {
    summary: 'Sign out',
    roles: ROLES,
    teams: 'personal',
    output: nothing,
    handler: ({ context }) => sessions.end(tokenIn(context)).then(() => ({})),
  })
}
