import { withTimeout } from '../../../async/cancellation.js'
import type { Config } from '../../../config/config.js'
import type { ToolServerConfig } from '../../../config/sections/tools.js'
import type { HttpClient } from '../../../http/client/client.js'
import { Dialer } from '../../../http/client/dialer.js'
import { UNKNOWN_CLIENT } from '../protocol/capabilities.js'
import { DiscoveryProbe, ServerConnection } from './connection.js'
import { JsonRpcClient } from './json-rpc-client.js'
import { Listing } from './listing.js'
import { asksForLogin, readChallenge } from './login/challenge.js'
import { ServerSession } from './session.js'
import { openTransport } from './transport/open.js'
import { type Failure, type ServerCredentials, transportResources } from './transport/transport.js'

/** Limits the start and the listing together. It is as long as the gateway gives a server to start. */
const TIMEOUT_MS = 60_000

/** A tool with its server's annotations. They are hints for the operator, and never decide the tool's class. */
export interface ListedTool {
  name: string
  annotations: { readOnlyHint?: unknown; destructiveHint?: unknown }
}

/** Lists a server's tools from a command, which has no login. A failure says if one is needed. */
export async function listToolsWithoutGateway(
  settings: ToolServerConfig,
  config: Config,
): Promise<ListedTool[] | Failure> {
  const httpClient = new Dialer()
  httpClient.useProxies(config.proxies)
  const credentials: ServerCredentials = {
    token: async () => undefined,
    onRejected: async ({ status, header }) =>
      status === 401 && asksForLogin(settings, readChallenge(header))
        ? { failure: 'needs a login', sent: 'no', needsLogin: true }
        : undefined,
  }
  return listTools(settings, config, { httpClient, credentials }).finally(() => httpClient.close())
}

/** Starts a server outside any pool, lists its tools and stops it. */
export async function listTools(
  settings: ToolServerConfig,
  config: Config,
  { httpClient, credentials }: { httpClient: HttpClient; credentials: ServerCredentials },
): Promise<ListedTool[] | Failure> {
  const resources = transportResources(httpClient)
  const rpc = new JsonRpcClient((events) => openTransport({ settings, config, resources, credentials }, events))
  const connection = new ServerConnection(rpc, {
    probe: new DiscoveryProbe(),
    legacyCapabilities: () => ({}),
    openSession: async (serverInfo) => new ServerSession(rpc, serverInfo, settings),
  })
  try {
    const reading = connection
      .session(UNKNOWN_CLIENT)
      .then((session) => (session instanceof ServerSession ? session.lists.read('tools', UNKNOWN_CLIENT) : session))
    const listing = await withTimeout(TIMEOUT_MS, reading)
    if (!(listing instanceof Listing))
      return listing ?? { failure: 'did not list its tools within a minute', sent: 'no' }
    return [...listing.entries].map(([name, tool]) => ({ name, annotations: JSON.parse(tool).annotations ?? {} }))
  } finally {
    rpc.close('was only asked for its tools')
    await rpc.transport.close()
  }
}
