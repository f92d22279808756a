/** Asks all of a grant's servers at once, and sums up their greetings. Looking costs nothing. */

import { withTimeout } from '../../../async/cancellation.js'
import type { McpClientInfo } from '../call.js'
import { INSTRUCTIONS, unavailable } from '../messages.js'
import type { Capabilities } from '../protocol/capabilities.js'
import { ERROR, errorReply, OUR_INFO, TASKS_EXTENSION } from '../protocol/protocol.js'
import type { RawJsonObject } from '../protocol/raw-json.js'
import type { EndpointScope } from '../scope.js'
import type { ServerInfo } from '../upstream/handshake.js'
import { ServerInstance } from '../upstream/instance.js'
import type { McpServer } from '../upstream/server.js'
import { ServerSession } from '../upstream/session.js'
import { type Failure, isFailure } from '../upstream/transport/transport.js'

/** At `/mcp`, how long one slow server may hold up an answer about all of them. */
const PATIENCE_MS = 10_000

interface Gathered<T> {
  found: [McpServer, T][]
  /** Why, by server. */
  missing: Record<string, string>
}

interface Description {
  capabilities: object
  instructions: string | undefined
  info: string
}

export async function fanOut<T extends object>(
  scope: EndpointScope,
  client: McpClientInfo,
  read: (link: ServerSession) => T | Promise<T | Failure>,
  servers = scope.servers,
): Promise<Gathered<T>> {
  async function ask(server: McpServer): Promise<T | Failure> {
    const upstream = scope.upstream(server, client)
    if (!(upstream instanceof ServerInstance)) return upstream
    upstream.hold()
    const reading = upstream
      .link(client)
      .then((link) => (link instanceof ServerSession ? read(link) : link))
      .finally(() => upstream.release())
    if (scope.serverName !== undefined) return reading
    // Counted from its start, so that a server which hangs there delays only the first requests.
    const answer = await withTimeout(Math.max(PATIENCE_MS - upstream.startingForMs, 0), reading)
    if (answer !== undefined) return answer
    upstream.missed()
    return { failure: 'has not answered yet', sent: 'no' }
  }

  const gathered: Gathered<T> = { found: [], missing: {} }
  const answers = await Promise.all(servers.map(async (server) => ({ server, answer: await ask(server) })))
  for (const { server, answer } of answers) {
    if (isFailure(answer)) gathered.missing[server.name] = answer.failure
    else gathered.found.push([server, answer])
  }
  return gathered
}

/** At `/mcp/NAME` there is no other server to fall back on, so a missing one is an error. */
export function absence(scope: EndpointScope, { missing }: Gathered<unknown>): { error: RawJsonObject } | undefined {
  const why = scope.serverName === undefined ? undefined : missing[scope.serverName]
  return why === undefined ? undefined : errorReply(ERROR.internal, unavailable(scope.serverName ?? '', why))
}

export async function describe(
  scope: EndpointScope,
  client: McpClientInfo,
): Promise<Description | { error: RawJsonObject }> {
  const gathered = await fanOut(scope, client, (link) => link.serverInfo)
  const greetings = gathered.found.map(([, serverInfo]) => serverInfo)
  const tasks = taskCapabilities(greetings, client)
  if (scope.serverName !== undefined) {
    const [serverInfo] = greetings
    const capabilities = { ...relayedCapabilities(serverInfo?.capabilities ?? {}), ...tasks }
    const info = serverInfo?.info ?? OUR_INFO
    return absence(scope, gathered) ?? { capabilities, instructions: serverInfo?.instructions, info }
  }

  const sections = gathered.found
    .filter(([, { instructions }]) => instructions)
    .map(([{ name }, { instructions }]) => `# ${name} (its tools are named ${name}__TOOL)\n\n${instructions}`)
  // Servers come and go behind this endpoint, so it offers whatever any of them might.
  const everything = relayedCapabilities({ prompts: {}, resources: { subscribe: {} }, completions: {}, logging: {} })
  const instructions = [INSTRUCTIONS, ...sections].join('\n\n')
  return { capabilities: { ...everything, ...tasks }, instructions, info: OUR_INFO }
}

/** Any list can change under a client, if only because its server restarts. */
function relayedCapabilities({ prompts, resources, completions, logging }: Capabilities): object {
  const changing = { listChanged: true }
  return {
    tools: changing,
    prompts: prompts && changing,
    resources: resources && { ...changing, subscribe: Boolean(resources.subscribe) },
    completions,
    logging,
  }
}

/** The two eras' tasks differ too much to translate. */
function taskCapabilities(greetings: ServerInfo[], { era }: McpClientInfo): object {
  const offers = greetings.filter((serverInfo) => serverInfo.era === era).map((serverInfo) => serverInfo.capabilities)
  if (era === 'legacy' && offers.some((offer) => offer.tasks)) {
    return { tasks: { list: {}, cancel: {}, requests: { tools: { call: {} } } } }
  }
  const extended = era === 'modern' && offers.some((offer) => offer.extensions?.[TASKS_EXTENSION])
  return extended ? { extensions: { [TASKS_EXTENSION]: {} } } : {}
}
