import { withTimeout } from '../../../async/cancellation.js'
import type { ToolServerConfig } from '../../../config/sections/tools.js'
import { Dialer } from '../../../http/client/dialer.js'
import { UNKNOWN_CLIENT } from '../protocol/capabilities.js'
import { DiscoveryProbe, ServerConnection } from './connection.js'
import { JsonRpcClient } from './json-rpc-client.js'
import { Listing } from './listing.js'
import { openTransport } from './server.js'
import { ServerSession } from './session.js'
import { transportResources } from './transport/transport.js'

/** Limits the start and the listing together. It is as long as the gateway gives a server to start. */
const TIMEOUT_MS = 60_000

/** A tool with its server's annotations. They are hints for the operator, and never decide the tool's class. */
export interface ListedTool {
  name: string
  annotations: { readOnlyHint?: unknown; destructiveHint?: unknown }
}

/** Starts a server outside any gateway, lists its tools and stops it. A returned string says why that failed. */
export async function listTools(settings: ToolServerConfig, directory: string): Promise<ListedTool[] | string> {
  const httpClient = new Dialer()
  const rpc = new JsonRpcClient((events) => openTransport(settings, directory, transportResources(httpClient), events))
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
    if (!(listing instanceof Listing)) return listing?.failure ?? 'did not list its tools within a minute'
    return [...listing.entries].map(([name, tool]) => ({ name, annotations: JSON.parse(tool).annotations ?? {} }))
  } finally {
    rpc.close('was only asked for its tools')
    await rpc.transport.close()
    await httpClient.close()
  }
}
