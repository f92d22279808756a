import type { Client } from '../call.js'
import type { Capabilities } from '../capabilities.js'
import { within } from '../patience.js'
import type { Era } from '../protocol.js'
import { discover, type Greeting, initialize } from './greeting.js'
import { Link } from './link.js'
import type { Peer } from './peer.js'
import { PROBE_MS, type Probe } from './probe.js'
import type { Failure } from './wire.js'

const START_MS = 60_000

export interface ConnectionHost {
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
    const greeting = await greeted.catch((): Failure => ({ failure: 'sent a greeting that is not JSON', sent: 'no' }))
    if ('failure' in greeting) return greeting
    if (era === 'legacy' && this.settled.delete('modern')) {
      // Some servers keep to the legacy era once initialized, so the next modern client asks again.
      this.choices.delete('modern')
      this.handshakes.delete('modern')
    }
    return this.host.link(greeting, client)
  }
}
