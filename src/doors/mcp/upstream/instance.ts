import { setTimeout as sleep } from 'node:timers/promises'
import { backoffMs } from '../../../async/backoff.js'
import type { ToolServerConfig } from '../../../config/sections/tools.js'
import type { McpClientInfo, Watcher } from '../call.js'
import { ANY_CLIENT, type Capabilities, covers, forbiddenQuestion, relayed } from '../protocol/capabilities.js'
import type { RawJsonObject } from '../protocol/raw-json.js'
import type { Probe } from './connection.js'
import { ServerConnection } from './connection.js'
import type { Drift } from './drift.js'
import type { ServerInfo } from './handshake.js'
import { JsonRpcClient } from './json-rpc.js'
import { LIST_CHANGES } from './list-cache.js'
import { Liveness } from './liveness.js'
import type { Restarts } from './restarts.js'
import { ServerSession } from './session.js'
import type { Failure, Transport, TransportEvents } from './transport/transport.js'
import { Watchers } from './watchers.js'

const FIRST_BACKOFF_MS = 100
const MAX_BACKOFF_MS = 30_000
/** A request waits for a restart that is this near, and fails at once otherwise. */
const AWAIT_RESTART_MS = 2000
/** A connection that lasted this long resets the backoff. */
const STABLE_MS = 10_000
const RELIST_MS = 250

/** What an instance and its pool need of the `McpServer` that owns them. */
export interface InstanceServer {
  readonly name: string
  readonly settings: ToolServerConfig
  readonly maxInstances: number
  readonly probe: Probe
  readonly drift: Drift
  readonly restarts: Restarts
  open(events: TransportEvents): Transport
  said(line: string): void
  logFault(error: unknown): void
  failed(reason: string): void
}

/** A server as one tree of grants has it, or as all share it. It starts on demand, and outlives its processes. */
export class ServerInstance {
  private readonly watchers = new Watchers()
  private connection: ServerConnection | undefined
  private liveness: Liveness | undefined
  private told: Capabilities | undefined
  private holds = 0
  private usedMs = performance.now()
  private crash = { reason: '', count: 0, retry_ms: 0 }
  /** Why it may not run, until the pool gives it a place. */
  private stopped: string | undefined = 'has not been started'
  /** Resolves when the process that had its place has gone. */
  private vacated: Promise<void> | undefined
  private latest: { link: ServerSession; client: McpClientInfo } | undefined
  private overdue = false
  private relisting: NodeJS.Timeout | undefined

  constructor(readonly server: InstanceServer) {}

  /** When it was last needed; undefined while a call, a task or a subscription to a resource needs it. */
  get idleSinceMs(): number | undefined {
    return this.holds > 0 || this.watchers.followResources ? undefined : this.usedMs
  }

  get isWatched(): boolean {
    return this.watchers.all.size > 0
  }

  /** Whether it may hold state for a grant. One that has only been greeted and listed holds none. */
  get hasServed(): boolean {
    return this.connection?.peer.attribution.hasServed ?? false
  }

  /** Why it is not running, if that is a fault. */
  get fault(): string | undefined {
    return this.connection === undefined && this.crash.count > 0 ? this.crash.reason : undefined
  }

  /** A legacy server learns a client's capabilities once, so a client with more of them needs another. */
  suits(client: McpClientInfo): boolean {
    if (this.told === undefined || this.connection?.chosen(client.era)?.serverInfo.era === 'modern') return true
    return covers(this.told, relayed(client.capabilities, this.server.settings, 'legacy'))
  }

  /** Keeps it from being reaped until `release`. */
  hold(): void {
    this.holds++
  }

  release(): void {
    this.holds--
    this.usedMs = performance.now()
  }

  /** The link for this client, if it is ready now. */
  ready(client: McpClientInfo): ServerSession | undefined {
    return this.liveness?.isInDoubt ? undefined : this.connection?.chosen(client.era)
  }

  async link(client: McpClientInfo): Promise<ServerSession | Failure> {
    const { probe } = this.server
    const probed = client.era === 'modern' && probe.verdict !== 'harmful'
    const link = await this.connect(client)
    return 'failure' in link && probed && probe.verdict === 'harmful' ? this.connect(client) : link
  }

  watch(watcher: Watcher): Promise<void> {
    this.watchers.add(watcher)
    // A session's calls must come to the instance that it watches, though that may start later and for another client.
    if (watcher.client.era === 'legacy') this.tell(watcher.client)
    return this.resubscribe(watcher)
  }

  unwatch(watcher: Watcher): void {
    this.watchers.all.delete(watcher)
    if (watcher.uris.size === 0) return
    this.usedMs = performance.now()
    this.pruneSubscriptions()
  }

  pruneSubscriptions(): void {
    const wanted = this.watchers.uris
    for (const link of this.connection?.links ?? []) link.keepSubscriptions(wanted)
  }

  rootsChanged(): void {
    if (this.told?.roots) void this.connection?.peer.notify('notifications/roots/list_changed')
  }

  /** The age of a start that is still under way. */
  get startingForMs(): number {
    const connection = this.connection
    return connection?.links.size === 0 ? performance.now() - connection.startedMs : 0
  }

  /** A client was answered without it, so watchers should look again once it has started. */
  missed(): void {
    this.overdue = true
  }

  /** Finds out whether a stdio server that left a request unanswered has hung. Requests wait until that is known. */
  checkLiveness(): void {
    const { latest } = this
    if (latest?.link.isOpen) this.liveness?.check(() => latest.link.ping(latest.client))
  }

  /** Lets it start, once `vacated` has resolved. */
  admit(vacated: Promise<void> | undefined): void {
    this.stopped = undefined
    this.usedMs = performance.now()
    this.vacated = Promise.all([this.vacated, vacated]).then(() => undefined)
  }

  /** No new call will come to it, so its state is as good as lost, though it may have calls to finish. */
  retire(reason: string): void {
    if (this.connection !== undefined) this.connection.peer.life.ended = reason
  }

  /** Ends its process or session. Its watchers stay, and hear from the next one if it is admitted again. */
  async stop(reason: string): Promise<void> {
    this.stopped = reason
    this.connection?.peer.close(reason)
    await this.vacated
  }

  private async connect(client: McpClientInfo): Promise<ServerSession | Failure> {
    if (this.liveness?.isInDoubt) await this.liveness.verdict()
    if (this.connection === undefined) {
      const waitMs = this.crash.retry_ms - performance.now()
      if (waitMs > AWAIT_RESTART_MS) {
        return { failure: `${this.crash.reason}; the next start is in ${Math.ceil(waitMs / 1000)} s`, sent: 'no' }
      }
      await Promise.all([waitMs > 0 && sleep(waitMs), this.vacated])
    }
    if (this.stopped !== undefined) return { failure: this.stopped, sent: 'no' }
    try {
      this.connection ??= this.start()
    } catch (error) {
      // Most reasons not to start arrive as events, but a few, such as a `cwd` that is a file, are thrown.
      const failure = `could not be started (${error instanceof Error && 'code' in error ? error.code : error})`
      this.server.failed(failure)
      return { failure, sent: 'no' }
    }
    return this.connection.link(client)
  }

  private start(): ServerConnection {
    const { server } = this
    const peer: JsonRpcClient = new JsonRpcClient((events) => server.open(events), {
      notified: (method, params) => this.notified(peer, method, params),
      bystander: () => this.watchers.sole(),
      forbidden: (client, questions) => forbiddenQuestion(client, server.settings, questions),
      unreadable: (text) => server.said(text),
      fault: (error) => server.logFault(error),
      cancelled: () => this.checkLiveness(),
      closed: (reason) => this.lost(connection, reason),
    })
    const connection = new ServerConnection(peer, {
      probe: server.probe,
      tell: (client) => this.tell(client),
      link: (serverInfo, client) => this.linked(peer, serverInfo, client),
    })
    this.liveness = new Liveness(peer)
    return connection
  }

  private tell(client: McpClientInfo): Capabilities {
    const { settings } = this.server
    this.told ??= relayed(settings.shared ? ANY_CLIENT : client.capabilities, settings, 'legacy')
    return this.told
  }

  private async linked(peer: JsonRpcClient, serverInfo: ServerInfo, client: McpClientInfo): Promise<ServerSession> {
    const { server } = this
    const link = new ServerSession(peer, serverInfo, server.settings, (tools) =>
      server.drift.note(serverInfo.era, tools),
    )
    this.latest = { link, client }
    await link.followLists(client)
    void link.lists.read('tools', client)
    if (this.crash.count > 0 || this.overdue) {
      this.overdue = false
      for (const method of LIST_CHANGES.keys()) this.watchers.notify(method, new Map(), peer.attribution)
      for (const watcher of this.watchers.all) void this.resubscribe(watcher)
    }
    return link
  }

  private async resubscribe(watcher: Watcher): Promise<void> {
    if (watcher.uris.size === 0) return
    const link = await this.link(watcher.client)
    if (link instanceof ServerSession) await Promise.all([...watcher.uris].map((uri) => link.subscribe(uri, watcher)))
  }

  private lost(connection: ServerConnection, reason: string): void {
    this.connection = undefined
    this.liveness = undefined
    this.latest = undefined
    this.vacated = connection.peer.release()
    if (this.stopped !== undefined) return

    const nowMs = performance.now()
    const count = nowMs - connection.startedMs > STABLE_MS ? 1 : this.crash.count + 1
    const waitMs = backoffMs(count - 1, { firstMs: FIRST_BACKOFF_MS, maxMs: MAX_BACKOFF_MS })
    this.crash = { reason, count, retry_ms: nowMs + waitMs }
    this.server.failed(reason)
    // Watchers send no request that would bring it back.
    setTimeout(() => {
      const [watcher] = this.watchers.all
      if (watcher) void this.link(watcher.client)
    }, waitMs).unref()
  }

  private notified(peer: JsonRpcClient, method: string, params: RawJsonObject): void {
    const changed = LIST_CHANGES.get(method)?.kinds ?? []
    for (const link of this.connection?.links ?? []) {
      for (const kind of changed) link.lists.forget(kind)
    }
    if (changed.includes('tools')) this.relistSoon()
    this.watchers.notify(method, params, peer.attribution)
  }

  /** So that a changed tool is in the ledger whether or not a client lists it. */
  private relistSoon(): void {
    if (this.latest === undefined) return
    const { link, client } = this.latest
    this.relisting ??= setTimeout(() => {
      this.relisting = undefined
      void link.lists.recall('tools', client)
    }, RELIST_MS).unref()
  }
}
