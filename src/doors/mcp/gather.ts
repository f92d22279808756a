/** Asks all of a grant's servers at once, and sums up their greetings. Looking costs nothing. */
import type { Client } from './call.js'
import type { Capabilities } from './capabilities.js'
import { ERROR, errorReply, OUR_INFO, TASKS_EXTENSION } from './protocol.js'
import type { Fields } from './raw-json.js'
import type { Greeting } from './upstream/greeting.js'
import { Link } from './upstream/link.js'
import type { Server } from './upstream/server.js'
import { Upstream } from './upstream/upstream.js'
import { type Failure, isFailure } from './upstream/wire.js'
import type { View } from './view.js'
import { within } from './waiting.js'
import { INSTRUCTIONS, unavailable } from './wording.js'

/** At `/mcp`, how long one slow server may hold up an answer about all of them. */
const PATIENCE_MS = 10_000

interface Gathered<T> {
  found: [Server, T][]
  /** Why, by server. */
  missing: Record<string, string>
}

interface Description {
  capabilities: object
  instructions: string | undefined
  info: string
}

export async function gather<T extends object>(
  view: View,
  client: Client,
  read: (link: Link) => T | Promise<T | Failure>,
  servers = view.servers,
): Promise<Gathered<T>> {
  async function ask(server: Server): Promise<T | Failure> {
    const upstream = view.upstream(server, client)
    if (!(upstream instanceof Upstream)) return upstream
    upstream.hold()
    const reading = upstream
      .link(client)
      .then((link) => (link instanceof Link ? read(link) : link))
      .finally(() => upstream.release())
    if (view.only !== undefined) return reading
    // Counted from its start, so that a server which hangs there delays only the first requests.
    const answer = await within(Math.max(PATIENCE_MS - upstream.startingFor_ms, 0), reading)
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
export function absence(view: View, { missing }: Gathered<unknown>): { error: Fields } | undefined {
  const why = view.only === undefined ? undefined : missing[view.only]
  return why === undefined ? undefined : errorReply(ERROR.internal, unavailable(view.only ?? '', why))
}

export async function describe(view: View, client: Client): Promise<Description | { error: Fields }> {
  const gathered = await gather(view, client, (link) => link.greeting)
  const greetings = gathered.found.map(([, greeting]) => greeting)
  const tasks = taskCapabilities(greetings, client)
  if (view.only !== undefined) {
    const [greeting] = greetings
    const capabilities = { ...relayedCapabilities(greeting?.capabilities ?? {}), ...tasks }
    const info = greeting?.info ?? OUR_INFO
    return absence(view, gathered) ?? { capabilities, instructions: greeting?.instructions, info }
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
function taskCapabilities(greetings: Greeting[], { era }: Client): object {
  const offers = greetings.filter((greeting) => greeting.era === era).map((greeting) => greeting.capabilities)
  if (era === 'legacy' && offers.some((offer) => offer.tasks)) {
    return { tasks: { list: {}, cancel: {}, requests: { tools: { call: {} } } } }
  }
  const extended = era === 'modern' && offers.some((offer) => offer.extensions?.[TASKS_EXTENSION])
  return extended ? { extensions: { [TASKS_EXTENSION]: {} } } : {}
}
