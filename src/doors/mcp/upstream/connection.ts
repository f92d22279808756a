import { withTimeout } from '../../../async/cancellation.js'
import type { McpClientInfo } from '../call.js'
import type { Capabilities } from '../protocol/capabilities.js'
import type { Era } from '../protocol/protocol.js'
import { discover, initialize, type ServerInfo } from './handshake.js'
import { JsonRpcClient, UNATTENDED } from './json-rpc.js'
import { ServerSession } from './session.js'
import { type Failure, isFailure, type Transport, type TransportEvents } from './transport/transport.js'

const START_MS = 60_000
const PROBE_MS = 5000
const REHEARSAL_MS = 30_000

interface ConnectionHost {
  probe: Probe
  /** The capabilities to tell a legacy server of. */
  tell(client: McpClientInfo): Capabilities
  link(serverInfo: ServerInfo, client: McpClientInfo): Promise<ServerSession>
}

/**
 * One life of a server process, or one session with an HTTP server. A client is served in its own era if the server
 * speaks it, so that nothing needs translating, and in the other if not. Each handshake is tried when first needed.
 */
export class ServerConnection {
  readonly startedMs = performance.now()
  /** By the server's era. */
  private readonly handshakes = new Map<Era, Promise<ServerSession | Failure>>()
  /** By the client's era. */
  private readonly choices = new Map<Era, Promise<ServerSession | Failure>>()
  private readonly settled = new Map<Era, ServerSession>()

  constructor(
    readonly peer: JsonRpcClient,
    private readonly host: ConnectionHost,
  ) {}

  get links(): Set<ServerSession> {
    return new Set(this.settled.values())
  }

  chosen(era: Era): ServerSession | undefined {
    return this.settled.get(era)
  }

  link(client: McpClientInfo): Promise<ServerSession | Failure> {
    const choice = this.choices.get(client.era) ?? this.settle(client)
    this.choices.set(client.era, choice)
    return choice
  }

  private async settle(client: McpClientInfo): Promise<ServerSession | Failure> {
    const link = await withTimeout(START_MS, this.choose(client))
    if (link instanceof ServerSession) {
      this.settled.set(client.era, link)
      return link
    }
    this.peer.close(link?.failure ?? `did not answer within ${START_MS / 1000} s of starting`)
    return { failure: this.peer.closed ?? '', sent: 'no' }
  }

  private async choose(client: McpClientInfo): Promise<ServerSession | Failure> {
    const { probe } = this.host
    if (client.era === 'modern' && this.handshakes.has('legacy')) await probe.probeOnSpare(client)
    const probing = client.era === 'modern' && probe.verdict !== 'harmful'
    const first = this.handshake(probing ? 'modern' : 'legacy', client)
    // Silence may be how a server says no. But a legacy server that is slow to start must not be probed meanwhile.
    const early = probing || this.settled.size > 0 ? await withTimeout(PROBE_MS, first) : await first
    const second = early instanceof ServerSession ? early : await this.handshake(probing ? 'legacy' : 'modern', client)
    if (this.peer.closed !== undefined) {
      // If it goes without having been probed, the probe was not the cause after all.
      probe.verdict = probing ? 'harmful' : undefined
    } else if (probing) {
      probe.verdict = 'harmless'
    }
    if (second instanceof ServerSession) return second
    const late = await first
    return late instanceof ServerSession || !probing ? late : second
  }

  private handshake(era: Era, client: McpClientInfo): Promise<ServerSession | Failure> {
    const handshake = this.handshakes.get(era) ?? this.greet(era, client)
    this.handshakes.set(era, handshake)
    return handshake
  }

  private async greet(era: Era, client: McpClientInfo): Promise<ServerSession | Failure> {
    const greeted =
      era === 'modern' ? discover(this.peer, client) : initialize(this.peer, client, this.host.tell(client))
    const serverInfo = await greeted.catch((error) => this.peer.failureFor(error, 'a greeting', 'no'))
    if ('failure' in serverInfo) return serverInfo
    if (era === 'legacy' && this.settled.delete('modern')) {
      // Some servers keep to the legacy era once initialized, so the next modern client asks again.
      this.choices.delete('modern')
      this.handshakes.delete('modern')
    }
    return this.host.link(serverInfo, client)
  }
}

/** What is known of how a server takes `server/discover`. Some legacy servers exit on it, or fall silent. */
export class Probe {
  verdict: 'harmless' | 'harmful' | undefined
  private rehearsal: Promise<boolean> | undefined

  /** `open` starts a spare process; a server over HTTP has none. */
  constructor(private readonly open: ((events: TransportEvents) => Transport) | undefined) {}

  /** Finds out on a spare process, for when the one at hand has calls or state to lose. */
  async probeOnSpare(client: McpClientInfo): Promise<void> {
    if (this.verdict !== undefined || this.open === undefined) return
    // A spare that cannot start, or whose answer cannot be read, has not shown that the probe is harmless.
    this.rehearsal ??= answers(this.open, client).catch(() => false)
    this.verdict = (await this.rehearsal) ? 'harmless' : 'harmful'
  }
}

async function answers(open: (events: TransportEvents) => Transport, client: McpClientInfo): Promise<boolean> {
  const peer = new JsonRpcClient(open, UNATTENDED)
  try {
    const discovered = discover(peer, client)
    // Silence counts only from when the process is seen to be reading.
    const reply = peer.request({ method: 'ping', params: new Map(), meta: new Map() })
    const silence = reply.then(() => withTimeout(PROBE_MS, discovered))
    const serverInfo = await withTimeout(REHEARSAL_MS, Promise.race([discovered, silence]))
    return serverInfo !== undefined && !isFailure(serverInfo)
  } finally {
    peer.close('was only a trial')
    await peer.release()
  }
}
