import { z } from 'zod'
import { httpUrl, list, section, text } from '../../config/values.js'
import { LoginError } from '../../doors/mcp/upstream/login/endpoints.js'
import { type Logins, loginRequestSchema, loginStatusSchema } from '../../doors/mcp/upstream/login/logins.js'
import { Refusal } from '../../grants/refusal.js'
import type { Redactor } from '../../redaction/redactor.js'
import type { AdminApi } from '../framework/route.js'

const toolSchema = z.object({
  name: z.string(),
  annotations: z.object({ readOnlyHint: z.unknown().optional(), destructiveHint: z.unknown().optional() }),
})

/** No route gives a token out. */
export function addLoginRoutes(api: AdminApi, logins: Logins, redactor: Redactor): void {
  const asRefusal = (error: unknown): Refusal => {
    if (error instanceof LoginError) return new Refusal('invalid_request', redactor.text(error.message))
    throw error
  }

  api.get('/v1/logins', {
    summary: "The gateway's login to each hosted MCP server",
    roles: ['auditor'],
    teams: 'refused',
    output: z.array(loginStatusSchema),
    handler: () => logins.list(),
  })

  api.post('/v1/logins/:id', {
    summary: 'Begin a login to a hosted MCP server, and give the page at which a person signs in',
    roles: [],
    teams: 'refused',
    input: section({ redirect_uri: httpUrl, scope: list(text).default([]) }),
    output: loginRequestSchema,
    handler: ({ id, input }) => logins.begin(id, input).catch(asRefusal),
  })

  api.post('/v1/logins/:id/callback', {
    summary: "Complete a login, with the address to which the person's browser was sent",
    roles: [],
    teams: 'refused',
    input: section({ url: httpUrl }),
    output: loginStatusSchema,
    handler: ({ id, input, caller }) => logins.finish(id, input.url, caller.name).catch(asRefusal),
  })

  api.get('/v1/logins/:id/tools', {
    summary: 'The tools that a hosted MCP server lists under its login',
    roles: [],
    teams: 'refused',
    output: z.array(toolSchema),
    handler: async ({ id }) => {
      const tools = await logins.tools(id).catch(asRefusal)
      return 'failure' in tools ? new Refusal('upstream_failed', redactor.text(`The server ${tools.failure}.`)) : tools
    },
  })

  api.delete('/v1/logins/:id', {
    summary: 'Forget a login, and ask its issuer to revoke the tokens',
    roles: [],
    teams: 'refused',
    output: z.object({ revoked: z.boolean() }),
    handler: ({ id, caller }) => logins.logout(id, caller.name).catch(asRefusal),
  })
}
