import { Agent } from 'undici'
import type { ToolServerConfig } from '../../../config/tools.js'
import type { Client } from '../call.js'
import { LATEST_LEGACY_VERSION } from '../protocol.js'
import { within } from '../waiting.js'
import { Connection, Probe } from './connection.js'
import { Link } from './link.js'
import { Listing } from './listing.js'
import { Peer, UNATTENDED } from './peer.js'
import { openWire } from './server.js'
import { wireResources } from './wire.js'

const TIMEOUT_MS = 60_000
const CLIENT: Client = { era: 'legacy', version: LATEST_LEGACY_VERSION, capabilities: {}, info: undefined }

/** A tool with what its server claims of it. A claim is a hint for the operator, and never a class. */
export interface ListedTool {
  name: string
  annotations: { readOnlyHint?: unknown; destructiveHint?: unknown }
}

/** Starts a server outside any gateway, lists its tools and stops it. A string says why it could not. */
export async function listTools(settings: ToolServerConfig, directory: string): Promise<ListedTool[] | string> {
  const dispatcher = new Agent()
  const resources = wireResources(dispatcher)
  const peer = new Peer((events) => openWire(settings, directory, resources, events, () => undefined), UNATTENDED)
  const connection = new Connection(peer, {
    probe: new Probe(undefined),
    tell: () => ({}),
    link: async (greeting) => new Link(peer, greeting, settings, async () => undefined),
  })
  try {
    const reading = connection
      .link(CLIENT)
      .then((link) => (link instanceof Link ? link.catalogue.read('tools', CLIENT) : link))
    const listing = await within(TIMEOUT_MS, reading)
    if (!(listing instanceof Listing)) return listing?.failure ?? 'did not list its tools within a minute'
    return [...listing.entries].map(([name, tool]) => ({
      name,
      annotations: JSON.parse(tool).annotations ?? {},
    }))
  } finally {
    peer.close('was only asked for its tools')
    await peer.release()
    await dispatcher.destroy()
  }
}
