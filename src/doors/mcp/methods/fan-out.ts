/**
 * Asks all of a grant's servers at once, and merges what they say about themselves. None of this draws on the grant.
 */
import { withTimeout } from '../../../async/cancellation.js'
import { OWN_SERVER } from '../../../config/sections/tools.js'
import type { EndpointView } from '../endpoint-view.js'
import { aboutServer, INSTRUCTIONS } from '../messages.js'
import type { Capabilities, McpClientInfo } from '../protocol/capabilities.js'
import { ERROR, errorReply, type JsonRpcError } from '../protocol/json-rpc.js'
import { OUR_INFO, TASKS_EXTENSION } from '../protocol/protocol.js'
import type { ServerInfo } from '../upstream/handshake.js'
import { ServerInstance } from '../upstream/instance.js'
import type { McpServer } from '../upstream/server.js'
import { ServerSession } from '../upstream/session.js'
import type { Failure } from '../upstream/transport/transport.js'

/** At `/mcp`, one slow server may delay a reply about all of them for this long. It is a round guess. */
const SLOW_SERVER_TIMEOUT_MS = 10_000
/** Servers come and go behind `/mcp`, so that endpoint declares whatever any of them might offer. */
const ALL_SERVER_CAPABILITIES = { prompts: {}, resources: { subscribe: {} }, completions: {}, logging: {} }

interface FanOutResult<T> {
  found: [McpServer, T][]
  /** Why each of the other servers gave no answer, by its name. */
  missing: Record<string, string>
  /** At `/mcp/NAME` there is no other server to fall back on, so this is the reply if that server is missing. */
  error?: JsonRpcError
}

/** Calls `read` with a session of each server, and starts the servers that are not running. */
export async function fanOut<T extends object>(
  view: EndpointView,
  client: McpClientInfo,
  read: (session: ServerSession) => T | Promise<T | Failure>,
  servers = view.servers,
): Promise<FanOutResult<T>> {
  async function readFrom(instance: ServerInstance, isRetry = false): Promise<T | Failure> {
    const session = await instance.session(client)
    if (!(session instanceof ServerSession)) return session
    const answer = await read(session)
    // An HTTP server that has restarted has forgotten the session, and a new one can answer.
    const wasLost = isFailure(answer) && answer.sent === 'no' && !session.isOpen && session.rpc.transport.isHttp
    return wasLost && !isRetry ? readFrom(instance, true) : answer
  }

  async function ask(server: McpServer): Promise<T | Failure> {
    const instance = view.obtainInstance(server, client)
    if (!(instance instanceof ServerInstance)) return instance
    instance.hold()
    const reading = readFrom(instance).finally(() => instance.release())
    if (view.serverName !== undefined) return reading
    // The time counts from the server's start, so a server that hangs while starting delays only the first requests.
    const answer = await withTimeout(Math.max(SLOW_SERVER_TIMEOUT_MS - instance.startingForMs, 0), reading)
    if (answer !== undefined) return answer
    instance.wasOmitted = true
    return { failure: 'has not answered yet', sent: 'no' }
  }

  const result: FanOutResult<T> = { found: [], missing: {} }
  const answers = await Promise.all(servers.map(async (server) => ({ server, answer: await ask(server) })))
  for (const { server, answer } of answers) {
    if (isFailure(answer)) {
      result.missing[server.name] = answer.failure
      if (server.name === view.serverName)
        result.error = errorReply(ERROR.internal, aboutServer(server.name, answer.failure))
    } else {
      result.found.push([server, answer])
    }
  }
  return result
}

function isFailure(value: object): value is Failure {
  return 'failure' in value
}

/** What an endpoint says about itself in either era's handshake. `info` is an `Implementation` object, as JSON text. */
export async function describeEndpoint(
  view: EndpointView,
  client: McpClientInfo,
): Promise<{ capabilities: object; instructions: string | undefined; info: string } | JsonRpcError> {
  const { found, error } = await fanOut(view, client, (session) => session.serverInfo)
  const serverInfos = found.map(([, serverInfo]) => serverInfo)
  const tasks = taskCapabilities(serverInfos, client)
  if (view.serverName === OWN_SERVER)
    return { capabilities: declaredCapabilities({}), instructions: INSTRUCTIONS, info: OUR_INFO }
  if (view.serverName !== undefined) {
    const { capabilities = {}, instructions, info = OUR_INFO } = serverInfos[0] ?? {}
    return error ?? { capabilities: { ...declaredCapabilities(capabilities), ...tasks }, instructions, info }
  }

  const sections = found
    .filter(([, { instructions }]) => instructions)
    .map(([{ name }, { instructions }]) => `# ${name} (its tools are named ${name}__TOOL)\n\n${instructions}`)
  // A model reads no list's `_meta`, so this is where it learns why a server's tools are missing.
  const withoutLogin = view.servers.flatMap(({ name, login }) =>
    login?.problem ? aboutServer(name, login.problem) : [],
  )
  const instructions = [INSTRUCTIONS, ...withoutLogin, ...sections].join('\n\n')
  return { capabilities: { ...declaredCapabilities(ALL_SERVER_CAPABILITIES), ...tasks }, instructions, info: OUR_INFO }
}

/** The capabilities to declare to a client for a server. Any list can change, if only because its server restarts. */
function declaredCapabilities({ prompts, resources, completions, logging }: Capabilities): object {
  const changing = { listChanged: true }
  return {
    tools: changing,
    prompts: prompts && changing,
    resources: resources && { ...changing, subscribe: Boolean(resources.subscribe) },
    completions,
    logging,
  }
}

/**
 * The two eras' tasks differ too much to translate, so tasks are declared only if a server of the client's era has
 * them.
 */
function taskCapabilities(serverInfos: ServerInfo[], { era }: McpClientInfo): object {
  const offers = serverInfos.filter((serverInfo) => serverInfo.era === era).map(({ capabilities }) => capabilities)
  if (era === 'legacy' && offers.some((offer) => offer.tasks)) {
    return { tasks: { list: {}, cancel: {}, requests: { tools: { call: {} } } } }
  }
  const hasExtension = era === 'modern' && offers.some((offer) => offer.extensions?.[TASKS_EXTENSION])
  return hasExtension ? { extensions: { [TASKS_EXTENSION]: {} } } : {}
}
