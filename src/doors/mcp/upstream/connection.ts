import type { Client } from '../call.js'
import type { Capabilities } from '../capabilities.js'
import type { Era } from '../protocol.js'
import { within } from '../waiting.js'
import { discover, type Greeting, initialize } from './greeting.js'
import { Link } from './link.js'
import { Peer, UNATTENDED } from './peer.js'
import { type Failure, isFailure, type Wire, type WireEvents } from './wire.js'

const START_MS = 60_000
const PROBE_MS = 5000
const REHEARSAL_MS = 30_000

interface ConnectionHost {
  probe: Probe
  /** The capabilities to tell a legacy server of. */
  tell(client: Client): Capabilities
  link(greeting: Greeting, client: Client): Promise<Link>
}

/**
 * One life of a server process, or one session with an HTTP server. A client is served in its own era if the server
 * speaks it, so that nothing needs translating, and in the other if not. Each handshake is tried when first needed.
 */
export class Connection {
  readonly started_ms = performance.now()
  /** By the server's era. */
  private readonly handshakes = new Map<Era, Promise<Link | Failure>>()
  /** By the client's era. */
  private readonly choices = new Map<Era, Promise<Link | Failure>>()
  private readonly settled = new Map<Era, Link>()

  constructor(
    readonly peer: Peer,
    private readonly host: ConnectionHost,
  ) {}

  get links(): Set<Link> {
    return new Set(this.settled.values())
  }

  chosen(era: Era): Link | undefined {
    return this.settled.get(era)
  }

  link(client: Client): Promise<Link | Failure> {
    const choice = this.choices.get(client.era) ?? this.settle(client)
    this.choices.set(client.era, choice)
    return choice
  }

  private async settle(client: Client): Promise<Link | Failure> {
    const link = await within(START_MS, this.choose(client))
    if (link instanceof Link) {
      this.settled.set(client.era, link)
      return link
    }
    this.peer.close(link?.failure ?? `did not answer within ${START_MS / 1000} s of starting`)
    return { failure: this.peer.closed ?? '', sent: 'no' }
  }

  private async choose(client: Client): Promise<Link | Failure> {
    const { probe } = this.host
    if (client.era === 'modern' && this.handshakes.has('legacy')) await probe.rehearse(client)
    const probing = client.era === 'modern' && probe.verdict !== 'harmful'
    const first = this.shake(probing ? 'modern' : 'legacy', client)
    // Silence may be how a server says no. But a legacy server that is slow to start must not be probed meanwhile.
    const early = probing || this.settled.size > 0 ? await within(PROBE_MS, first) : await first
    const second = early instanceof Link ? early : await this.shake(probing ? 'legacy' : 'modern', client)
    if (this.peer.closed !== undefined) {
      // If it goes without having been probed, the probe was not the cause after all.
      probe.verdict = probing ? 'harmful' : undefined
    } else if (probing) {
      probe.verdict = 'harmless'
    }
    if (second instanceof Link) return second
    const late = await first
    return late instanceof Link || !probing ? late : second
  }

  private shake(era: Era, client: Client): Promise<Link | Failure> {
    const handshake = this.handshakes.get(era) ?? this.greet(era, client)
    this.handshakes.set(era, handshake)
    return handshake
  }

  private async greet(era: Era, client: Client): Promise<Link | Failure> {
    const greeted =
      era === 'modern' ? discover(this.peer, client) : initialize(this.peer, client, this.host.tell(client))
    const greeting = await greeted.catch((error) => this.peer.failureFor(error, 'a greeting', 'no'))
    if ('failure' in greeting) return greeting
    if (era === 'legacy' && this.settled.delete('modern')) {
      // Some servers keep to the legacy era once initialized, so the next modern client asks again.
      this.choices.delete('modern')
      this.handshakes.delete('modern')
    }
    return this.host.link(greeting, client)
  }
}

/** What is known of how a server takes `server/discover`. Some legacy servers exit on it, or fall silent. */
export class Probe {
  verdict: 'harmless' | 'harmful' | undefined
  private rehearsal: Promise<boolean> | undefined

  /** `open` starts a spare process; a server over HTTP has none. */
  constructor(private readonly open: ((events: WireEvents) => Wire) | undefined) {}

  /** Finds out on a spare process, for when the one at hand has calls or state to lose. */
  async rehearse(client: Client): Promise<void> {
    if (this.verdict !== undefined || this.open === undefined) return
    // A spare that cannot start, or whose answer cannot be read, has not shown that the probe is harmless.
    this.rehearsal ??= answers(this.open, client).catch(() => false)
    this.verdict = (await this.rehearsal) ? 'harmless' : 'harmful'
  }
}

async function answers(open: (events: WireEvents) => Wire, client: Client): Promise<boolean> {
  const peer = new Peer(open, UNATTENDED)
  try {
    const discovered = discover(peer, client)
    // Silence counts only from when the process is seen to be reading.
    const reply = peer.request({ method: 'ping', params: new Map(), meta: new Map() })
    const silence = reply.then(() => within(PROBE_MS, discovered))
    const greeting = await within(REHEARSAL_MS, Promise.race([discovered, silence]))
    return greeting !== undefined && !isFailure(greeting)
  } finally {
    peer.close('was only a trial')
    await peer.release()
  }
}
