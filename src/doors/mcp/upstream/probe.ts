import type { Client } from '../call.js'
import { within } from '../patience.js'
import { discover } from './greeting.js'
import { Peer, UNATTENDED } from './peer.js'
import { isFailure, type Wire, type WireEvents } from './wire.js'

export const PROBE_MS = 5000
const REHEARSAL_MS = 30_000

/** What is known of how a server takes `server/discover`. Some legacy servers exit on it, or fall silent. */
export class Probe {
  verdict: 'harmless' | 'harmful' | undefined
  private rehearsal: Promise<boolean> | undefined

  /** `open` starts a spare process; a server over HTTP has none. */
  constructor(private readonly open: ((events: WireEvents) => Wire) | undefined) {}

  /** Finds out on a spare process, for when the one at hand has calls or state to lose. */
  async rehearse(client: Client): Promise<void> {
    if (this.verdict !== undefined || this.open === undefined) return
    this.rehearsal ??= answers(this.open, client).catch(() => false)
    this.verdict = (await this.rehearsal) ? 'harmless' : 'harmful'
  }
}

async function answers(open: (events: WireEvents) => Wire, client: Client): Promise<boolean> {
  const peer = new Peer(open, UNATTENDED)
  try {
    const discovered = discover(peer, client)
    // Silence counts only from when the process is seen to be reading.
    const { reply } = peer.request({ method: 'ping', params: new Map(), meta: new Map() })
    const silence = reply.then(() => within(PROBE_MS, discovered))
    const greeting = await within(REHEARSAL_MS, Promise.race([discovered, silence]))
    return greeting !== undefined && !isFailure(greeting)
  } finally {
    peer.close('was only a trial')
    await peer.release()
  }
}
