import { withTimeout } from '../../../async/cancellation.js'
import type { ToolServerConfig } from '../../../config/sections/tools.js'
import { Dialer } from '../../../http/client/dialer.js'
import type { McpClientInfo } from '../call.js'
import { LATEST_LEGACY_VERSION } from '../protocol/protocol.js'
import { Probe, ServerConnection } from './connection.js'
import { JsonRpcClient, UNATTENDED } from './json-rpc.js'
import { Listing } from './listing.js'
import { openTransport } from './server.js'
import { ServerSession } from './session.js'
import { wireResources } from './transport/transport.js'

const TIMEOUT_MS = 60_000
const CLIENT: McpClientInfo = { era: 'legacy', version: LATEST_LEGACY_VERSION, capabilities: {}, info: undefined }

/** A tool with what its server claims of it. A claim is a hint for the operator, and never a class. */
export interface ListedTool {
  name: string
  annotations: { readOnlyHint?: unknown; destructiveHint?: unknown }
}

/** Starts a server outside any gateway, lists its tools and stops it. A string says why it could not. */
export async function listTools(settings: ToolServerConfig, directory: string): Promise<ListedTool[] | string> {
  const httpClient = new Dialer()
  const resources = wireResources(httpClient)
  const peer = new JsonRpcClient(
    (events) => openTransport(settings, directory, resources, events, () => undefined),
    UNATTENDED,
  )
  const connection = new ServerConnection(peer, {
    probe: new Probe(undefined),
    tell: () => ({}),
    link: async (serverInfo) => new ServerSession(peer, serverInfo, settings, async () => undefined),
  })
  try {
    const reading = connection
      .link(CLIENT)
      .then((link) => (link instanceof ServerSession ? link.lists.read('tools', CLIENT) : link))
    const listing = await withTimeout(TIMEOUT_MS, reading)
    if (!(listing instanceof Listing)) return listing?.failure ?? 'did not list its tools within a minute'
    return [...listing.entries].map(([name, tool]) => ({
      name,
      annotations: JSON.parse(tool).annotations ?? {},
    }))
  } finally {
    peer.close('was only asked for its tools')
    await peer.release()
    await httpClient.close()
  }
}
