import { z } from 'zod'
import { type Class, OPERATION_VARIABLES } from '../../grants/operation.js'
import { namesOrNone } from '../../syntax/messages.js'
import type { Issue } from '../issues.js'
import { headers, httpUrl, list, named, period, positive, rule, section, text } from '../values.js'

/** The name of the gateway's own tools. */
export const OWN_SERVER = 'metegate'

/** Each rule puts the calls that it matches in a class. `tool` may have `*` in it. */
const toolRules = list(
  z.preprocess(
    (input) => (typeof input === 'object' ? input : { tool: input }),
    section({ tool: text, when: rule(OPERATION_VARIABLES).optional() }),
  ),
).default([])
export type ToolRules = Record<Class, z.output<typeof toolRules>>

const command = z
  .array(text, { error: 'expected a list: the program, then each argument, such as [node, server.js]' })
  .refine(([program]) => program, 'the list starts with the program to run')
  .refine((words) => !words.join('').includes('\0'), 'a command cannot hold a NUL character')

/** How the gateway signs in to a hosted server. Most servers need none of this. */
const serverOAuth = section({
  client_id: text.pipe(z.string().trim().min(1, 'give the id of a client, or leave the key out')).optional(),
  client_secret: text.pipe(z.string().trim()).optional(),
  scope: list(text)
    .transform((scopes) => scopes.flatMap((scope) => scope.split(/[\s,]+/)))
    .optional(),
  redirect_uri: httpUrl.optional(),
  issuer: httpUrl.optional(),
}).refine(({ client_id, client_secret }) => client_id !== undefined || client_secret === undefined, {
  path: ['client_secret'],
  error: '`client_secret` goes with `client_id`',
})

export type ServerOAuthConfig = z.output<typeof serverOAuth>

/** A server with these settings can write only where they say, and has no network but what `profile` allows. */
const confinement = section({
  read: list(text).default([]),
  write: list(text).default([]),
  profile: text.optional(),
})

export type Confinement = z.output<typeof confinement>

const toolServer = section({
  command: command.optional(),
  env: z.record(z.string().regex(/^[^=\0]+$/, 'not a variable name'), text).optional(),
  cwd: text.optional(),
  confine: z
    .union([z.boolean(), confinement], { error: 'expected true, false, or a mapping such as { write: [data] }' })
    .optional(),
  url: httpUrl.refine((url) => !/^https?:\/\/[^/]*@/i.test(url), 'put credentials in `headers`').optional(),
  headers: headers.optional(),
  oauth: serverOAuth.optional(),
  shared: z.boolean().default(false),
  sampling: z.boolean().default(false),
  roots: z.boolean().default(false),
  max_instances: positive.optional(),
  idle: period.prefault('30m'),
  read: toolRules,
  write: toolRules,
  irreversible: toolRules,
}).superRefine((server, context) => {
  if ((server.command === undefined) === (server.url === undefined)) {
    context.addIssue('a server has either a `command` or a `url`')
  }
  if (server.oauth !== undefined && server.headers?.authorization !== undefined) {
    const message = '`oauth` sets the Authorization header; remove one of the two'
    context.addIssue({ code: 'custom', path: ['oauth'], message })
  }
  const misplaced = server.url === undefined ? (['headers', 'oauth'] as const) : (['env', 'cwd', 'confine'] as const)
  for (const key of misplaced.filter((key) => server[key] !== undefined)) {
    const message = `\`${key}\` goes with \`${server.url === undefined ? 'url' : 'command'}\``
    context.addIssue({ code: 'custom', path: [key], message })
  }
})

export type ToolServerConfig = z.output<typeof toolServer>

/** How a server with a `command` is started, once its defaults are filled in. */
export type ServerProgram = Required<Pick<ToolServerConfig, 'command' | 'env' | 'cwd'>>

/**
 * The tool servers by name. At `/mcp` a tool is named `SERVER__TOOL` in at most 64 characters, and the first `__` must
 * be the separator.
 */
export const toolServers = named(toolServer).superRefine((servers, context) => {
  for (const name of servers.keys()) {
    const fits = name.length <= 40 && !/__|_$/.test(name)
    const message = fits
      ? `"${OWN_SERVER}" is the name of the gateway's own tools`
      : 'a server\'s name has at most 40 characters, no "__" and no "_" at its end'
    if (!fits || name === OWN_SERVER) context.addIssue({ code: 'custom', path: [name], message })
  }
})

/** Checks that each profile which a server names exists. */
export function toolIssues(config: { tools: Map<string, ToolServerConfig>; profiles: Map<string, unknown> }): Issue[] {
  return [...config.tools].flatMap(([name, { confine }]) => {
    const profile = typeof confine === 'object' ? confine.profile : undefined
    if (profile === undefined || config.profiles.has(profile)) return []
    const message = `there is no profile "${profile}" (the config has: ${namesOrNone(config.profiles.keys())})`
    return [{ path: ['tools', name, 'confine', 'profile'], message }]
  })
}
