import { withTimeout } from '../../../async/cancellation.js'
import type { Capabilities, McpClientInfo } from '../protocol/capabilities.js'
import type { Era } from '../protocol/protocol.js'
import { discover, initialize, type ServerInfo } from './handshake.js'
import { JsonRpcClient } from './json-rpc-client.js'
import { Liveness } from './liveness.js'
import { ServerSession } from './session.js'
import type { Failure, Transport, TransportEvents } from './transport/transport.js'

/** Limits a server's start and handshake. The SDKs' clients wait no longer than this for a reply. */
const START_TIMEOUT_MS = 60_000
/**
 * A handshake that is unanswered for this long counts as declined, and the other era's is tried. It is a round guess.
 */
const PROBE_TIMEOUT_MS = 5000
/** Limits a probe on a spare process, so that half of `START_TIMEOUT_MS` is left for the real handshake. */
const SPARE_TIMEOUT_MS = 30_000

/** What a connection needs from its owner. */
interface ConnectionOwner {
  probe: DiscoveryProbe
  /** The client capabilities to declare in a legacy handshake. */
  legacyCapabilities(client: McpClientInfo): Capabilities
  /** Is called when a handshake has succeeded. */
  openSession(serverInfo: ServerInfo, client: McpClientInfo): Promise<ServerSession>
}

/**
 * One run of a server's process, or one session with an HTTP server. It negotiates the era for each era of client.
 * A client is served in its own era if the server speaks it, so that nothing needs translating, and in the other if
 * not. Each handshake is tried when it is first needed, so a connection has up to two sessions. If no handshake
 * succeeds for a client, the connection closes.
 */
export class ServerConnection {
  readonly startedMs = performance.now()
  readonly liveness: Liveness
  /** The sessions that are ready, by the era of the clients that they serve. Both eras may share one. */
  readonly sessions = new Map<Era, ServerSession>()
  /** The negotiations that have begun, by the client's era. */
  private readonly negotiations = new Map<Era, Promise<ServerSession | Failure>>()
  /** The handshakes that have begun, by the handshake's era. */
  private readonly handshakes = new Map<Era, Promise<ServerSession | Failure>>()

  constructor(
    readonly rpc: JsonRpcClient,
    private readonly owner: ConnectionOwner,
  ) {
    this.liveness = new Liveness(rpc)
  }

  session(client: McpClientInfo): Promise<ServerSession | Failure> {
    const negotiation = this.negotiations.get(client.era) ?? this.negotiateOrClose(client)
    this.negotiations.set(client.era, negotiation)
    return negotiation
  }

  private async negotiateOrClose(client: McpClientInfo): Promise<ServerSession | Failure> {
    const session = await withTimeout(START_TIMEOUT_MS, this.negotiate(client))
    if (session instanceof ServerSession) {
      this.sessions.set(client.era, session)
      return session
    }
    this.rpc.close(session?.failure ?? `did not answer within ${START_TIMEOUT_MS / 1000} s of starting`)
    return { failure: this.rpc.closeReason ?? '', sent: 'no', needsLogin: session?.needsLogin }
  }

  private async negotiate(client: McpClientInfo): Promise<ServerSession | Failure> {
    const { probe } = this.owner
    if (client.era === 'modern' && this.handshakes.has('legacy')) await probe.runOnSpare(client)
    const isProbing = probe.isTriedFor(client)
    const firstAttempt = this.handshake(isProbing ? 'modern' : 'legacy', client)
    // A server may decline a handshake by ignoring it. But a legacy server that is slow to start must not be probed.
    const mayBeIgnored = isProbing || this.sessions.size > 0
    const early = await (mayBeIgnored ? withTimeout(PROBE_TIMEOUT_MS, firstAttempt) : firstAttempt)
    const result =
      early instanceof ServerSession ? early : await this.handshake(isProbing ? 'legacy' : 'modern', client)
    if (this.rpc.closeReason !== undefined) {
      // If the server dies without having been probed, then the probe was not what killed it earlier.
      probe.verdict = isProbing ? 'harmful' : undefined
    } else if (isProbing) {
      probe.verdict = 'harmless'
    }
    if (result instanceof ServerSession) return result
    // The first attempt may still succeed. If both fail, a missing login is reported, or else the legacy failure.
    const late = await firstAttempt
    if (late instanceof ServerSession || late.needsLogin) return late
    return isProbing || result.needsLogin ? result : late
  }

  private handshake(era: Era, client: McpClientInfo): Promise<ServerSession | Failure> {
    const handshake = this.handshakes.get(era) ?? this.runHandshake(era, client)
    this.handshakes.set(era, handshake)
    return handshake
  }

  private async runHandshake(era: Era, client: McpClientInfo): Promise<ServerSession | Failure> {
    const { rpc, owner } = this
    const reply = era === 'modern' ? discover(rpc, client) : initialize(rpc, client, owner.legacyCapabilities(client))
    const serverInfo = await reply.catch((error) => rpc.failureFor(error, 'a greeting', 'no'))
    if ('failure' in serverInfo) return serverInfo
    if (era === 'legacy' && this.sessions.delete('modern')) {
      // Some servers keep to the legacy era once they are initialized, so the next modern client negotiates again.
      this.negotiations.delete('modern')
      this.handshakes.delete('modern')
    }
    return owner.openSession(serverInfo, client)
  }
}

/** Remembers whether it is safe to send `server/discover` to a server. Some legacy servers exit on it, or hang. */
export class DiscoveryProbe {
  /** This is unset until the server has been probed. */
  verdict: 'harmless' | 'harmful' | undefined
  private spareAnswered: Promise<boolean> | undefined

  /** `openSpare` starts a spare process. An HTTP server has none. */
  constructor(private readonly openSpare?: (events: TransportEvents) => Transport) {}

  /** Whether the negotiation for this client begins with `server/discover`. */
  isTriedFor(client: McpClientInfo): boolean {
    return client.era === 'modern' && this.verdict !== 'harmful'
  }

  /** Gets a verdict from a spare process, for use when the running process has calls or state to lose. */
  async runOnSpare(client: McpClientInfo): Promise<void> {
    if (this.verdict !== undefined || this.openSpare === undefined) return
    // A spare that cannot start, or whose answer cannot be read, has not shown that the probe is harmless.
    this.spareAnswered ??= answersDiscover(this.openSpare, client).catch(() => false)
    this.verdict = (await this.spareAnswered) ? 'harmless' : 'harmful'
  }
}

async function answersDiscover(open: (events: TransportEvents) => Transport, client: McpClientInfo): Promise<boolean> {
  const rpc = new JsonRpcClient(open)
  try {
    const discovered = discover(rpc, client)
    // The probe's time limit starts only when a reply to `ping` shows that the process is reading its input.
    const timedOut = rpc.request({ method: 'ping' }).then(() => withTimeout(PROBE_TIMEOUT_MS, discovered))
    const serverInfo = await withTimeout(SPARE_TIMEOUT_MS, Promise.race([discovered, timedOut]))
    return serverInfo !== undefined && !('failure' in serverInfo)
  } finally {
    rpc.close('was only a trial')
    await rpc.transport.close()
  }
}
