import type { Socket } from 'node:net'
import { type Cancellation, ConnectionCancellation } from '../../async/cancellation.js'
import type { Caller } from '../../gate/authenticate.js'
import type { Obstacle } from '../../gate/check.js'
import type { Draw, Outcome } from '../../gate/draw.js'
import { type Forwarder, type Precheck, type PreparedRequest, withdrawn } from '../../gate/forwarder.js'
import { matchLineage } from '../../gate/match.js'
import { JsonObject } from '../../grants/json.js'
import type { Args, Operation } from '../../grants/operation.js'
import { Refusal } from '../../grants/refusal.js'
import type { Host } from '../../hosts/host-config.js'
import { type Owner, PaceReservation } from '../../hosts/pace/reservation.js'
import type { HostState } from '../../hosts/state.js'
import type { HttpClient } from '../../http/client/client.js'
import { closeIfAbandoned } from '../../http/server/read-ahead.js'
import { splice } from '../../relay/splice.js'
import { checkAddress, refusalForDial } from './upstream/origin-call.js'

export const TUNNEL_OPENED = 'HTTP/1.1 200 Connection Established\r\n\r\n'

/** Anything may be sent in a tunnel, so it is a write to the whole host. A grant may allow that under either scheme. */
export function tunnelOperation(caller: Caller, { origin, name }: Host): Operation {
  const path = { raw: '/', query: '', interpretations: ['/'] }
  const withScheme = (scheme: 'http' | 'https'): Operation => ({
    door: 'egress',
    class: 'write',
    method: 'CONNECT',
    address: { kind: 'urls', origin: { ...origin, scheme }, path, whole: true },
    target: `${origin.host}:${origin.port}`,
    host: name,
  })
  return matchLineage(caller, withScheme('https')) instanceof Refusal ? withScheme('http') : withScheme('https')
}

/** A `CONNECT` to a host with `tunnel: true`. It is one call, paced like any other, and its bytes are counted. */
export class Tunnel implements Forwarder, PreparedRequest {
  readonly cancellation: Cancellation<Refusal>
  /** Set if the tunnel was drawn but never opened. The door must then send this refusal to the client. */
  failure: Refusal | undefined
  private readonly reservation: PaceReservation
  private upstream: Socket | undefined

  constructor(
    private readonly httpClient: HttpClient,
    private readonly host: Host,
    private readonly hostState: HostState,
    owner: Owner,
    private readonly client: Socket,
  ) {
    const { pace, maxWaitMs } = host
    this.reservation = new PaceReservation(hostState, { owner, mayBurst: false, pace, maxWaitMs })
    closeIfAbandoned(client)
    this.cancellation = new ConnectionCancellation(this, client)
  }

  /** Whether the client has left. `ConnectionCancellation` reads this. */
  get gone(): boolean {
    return this.client.destroyed || this.client.readableEnded
  }

  /** What is sent inside a tunnel is opaque, so it has no arguments. */
  async readArgs(): Promise<Args> {
    return new JsonObject()
  }

  async prepare(precheck: Precheck): Promise<PreparedRequest | Obstacle> {
    const obstacle = (await precheck()) ?? (await checkAddress(this.httpClient, this.host)) ?? this.hostState.refusal()
    if (obstacle !== undefined) return obstacle
    if (this.cancellation.cancelled) return withdrawn()
    return (await this.reservation.wait()) ?? this
  }

  gaveUp(): Refusal | undefined {
    return this.reservation.gaveUp()
  }

  release(): void {
    this.reservation.leave()
  }

  async forward(draw: Draw): Promise<Outcome> {
    const { origin, addressPolicy } = this.host
    const { client } = this
    const closed = new Promise((resolve) => client.once('close', resolve))
    this.cancellation.onCancel = () => this.release()
    try {
      this.upstream = await this.httpClient.connect(origin.host, origin.port, addressPolicy)
    } catch (error) {
      this.failure ??= refusalForDial(error, origin.host)
    }
    this.reservation.sent()
    this.reservation.leave()
    const upstream = this.upstream?.on('error', () => client.destroy())
    if (upstream === undefined || this.failure !== undefined || client.destroyed) {
      upstream?.destroy()
      return { sent: 'no', code: this.failure?.code }
    }
    client.write(TUNNEL_OPENED)
    splice(client, upstream, draw)
    await closed
    upstream.destroySoon()
    this.hostState.stats.count('fetched')
    return { sent: 'yes', status: 200 }
  }

  abort(why: Refusal): void {
    this.reservation.leave()
    if (this.upstream === undefined) {
      this.failure = why
      return
    }
    this.upstream.destroy()
    this.client.destroy()
  }
}
