// The routes by which the console signs a person in at the identity provider. They come before any token, so they are
// an API of their own, and they read nothing from the store.
import type { Context } from 'hono'
import { z } from 'zod'
import { userFromClaims } from '../../auth/claims.js'
import type { SignInAttempt } from '../../auth/oidc.js'
import { type AdminSessions, sessionTokenSchema } from '../../auth/sessions.js'
import type { OidcConfig } from '../../config/sections/oidc.js'
import { section } from '../../config/values.js'
import type { Services } from '../../gate/services.js'
import { Refusal } from '../../grants/refusal.js'
import { type AdminApi, JsonApi } from '../framework/route.js'
import { consoleOrigin } from './sessions.js'

/** Anyone who reaches the port can make it call the provider, so few calls run at once. The value is a round guess. */
const MAX_SIGN_INS_AT_ONCE = 32
/** Room for the longest authorization codes, which are a few thousand characters. */
const MAX_REQUEST_BYTES = 16 * 1024

const secret = z.string().min(32).max(200)

type Oidc = typeof import('../../auth/oidc.js')

export function addSingleSignOn(admin: AdminApi, services: Services, sessions: AdminSessions): void {
  const { config, httpClient, redactor, log } = services
  const api = new JsonApi(async () => 'anyone', services)
  const attemptOf = (context: Context, secret: string): SignInAttempt => ({
    secret,
    redirectUri: `${consoleOrigin(context, config.value)}/console/callback`,
  })

  let running = 0
  const withProvider = async <R>(work: (oidc: Oidc, settings: OidcConfig) => Promise<R>): Promise<R | Refusal> => {
    const oidc = await import('../../auth/oidc.js')
    const settings = config.value.admin.oidc
    if (settings === undefined) return new Refusal('not_found', 'Single sign-on is off. Set admin.oidc in the config.')
    if (running >= MAX_SIGN_INS_AT_ONCE) return new Refusal('overloaded', 'Too many sign-ins at once. Try again.')
    running++
    try {
      return await work(oidc, settings)
    } catch (error) {
      const cause = redactor.text(oidc.describeFailure(error))
      log.warn({ issuer: settings.issuer, cause }, 'a sign-in at the identity provider failed')
      return new Refusal('forbidden', `The sign-in at ${settings.issuer} failed: ${cause}`)
    } finally {
      running--
    }
  }

  api.get('/v1/sso', {
    summary: 'The host of the identity provider, if there is one',
    output: z.object({ provider: z.string().optional() }),
    handler: async () => {
      const { oidc } = config.value.admin
      return { provider: oidc && new URL(oidc.issuer).host }
    },
  })

  api.post('/v1/sso/start', {
    summary: "The address of the provider's sign-in page",
    input: section({ secret }),
    maxBytes: MAX_REQUEST_BYTES,
    output: z.object({ url: z.string() }),
    handler: ({ input, context }) =>
      withProvider(async ({ authorizationUrl }, settings) => ({
        url: await authorizationUrl(settings, httpClient, attemptOf(context, input.secret)),
      })),
  })

  api.post('/v1/sso/finish', {
    summary: "Exchange the provider's answer for a session",
    input: section({ secret, query: z.string() }),
    maxBytes: MAX_REQUEST_BYTES,
    output: sessionTokenSchema,
    creates: true,
    handler: async ({ input, context }) => {
      const user = await withProvider(async ({ claimsFor }, settings) => {
        const claims = await claimsFor(settings, httpClient, attemptOf(context, input.secret), input.query)
        if (claims instanceof Refusal) return claims
        if (config.value.admin.oidc !== settings) return new Refusal('conflict', 'The config changed. Sign in again.')
        return userFromClaims(settings, claims)
      })
      return user instanceof Refusal ? user : sessions.openForPerson(user)
    },
  })

  admin.app.route('/', api.app)
}
