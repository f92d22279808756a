import { setTimeout as sleep } from 'node:timers/promises'
import { backoffMs } from '../../../async/backoff.js'
import type { Watcher } from '../call.js'
import type { Capabilities, McpClientInfo } from '../protocol/capabilities.js'
import {
  ALL_CLIENT_CAPABILITIES,
  checkInputRequests,
  includesCapabilities,
  relayedCapabilities,
} from '../protocol/capabilities.js'
import { LIST_CHANGES } from '../protocol/protocol.js'
import type { RawJsonObject } from '../protocol/raw-json.js'
import { ServerConnection } from './connection.js'
import type { ServerInfo } from './handshake.js'
import { JsonRpcClient } from './json-rpc-client.js'
import type { McpServer } from './server.js'
import { ServerSession } from './session.js'
import type { Failure } from './transport/transport.js'
import { Watchers } from './watchers.js'

/** One crash is barely noticed, and a server that keeps crashing is started twice a minute. */
const RESTART_BACKOFF = { firstMs: 100, maxMs: 30_000 }
/** A request waits for a restart that is at most this far off, and otherwise fails at once. It is a round guess. */
const MAX_RESTART_WAIT_MS = 2000
/** A connection that has lasted this long resets the backoff. It is a round guess. */
const STABLE_MS = 10_000
/** The tools are read again this long after a change, so that a burst of changes causes one read. */
const RELIST_DELAY_MS = 250

/**
 * The copy of a server that one tree of grants uses, or that all share. It outlives its processes, and so do its
 * watchers. It is in one of four states:
 * - Stopped (`stopReason` is set): it has no slot in the pool, and requests fail. It begins here, and `stop` returns it
 *   here from any state. `takeSlot` makes it startable.
 * - Startable (no `connection`): the next request opens a connection, once the previous process has exited.
 * - Connected: the handshake is under way or done. If the connection closes by itself, the instance has crashed.
 * - Crashed (no `connection`, and `crash.count` is above zero): it is startable again from `crash.retryAtMs`.
 */
export class ServerInstance {
  readonly watchers = new Watchers()
  /** Set when a client was answered without this slow server, so that watchers are told once it has started. */
  wasOmitted = false
  private connection: ServerConnection | undefined
  /** Why the instance may not run. This completes the sentence "The server ...". */
  private stopReason: string | undefined = 'has not been started'
  private crash = { reason: '', count: 0, retryAtMs: 0 }
  /** Resolves when the last process of this instance, and any process whose slot it took, has exited. */
  private previousExit: Promise<unknown> | undefined
  /** The client capabilities that legacy handshakes declare. The first legacy client fixes them. */
  private declaredCapabilities: Capabilities | undefined
  /** The connection's newest session, and the client that caused it. The gateway's own requests use them. */
  private latest: { session: ServerSession; client: McpClientInfo } | undefined
  private holds = 0
  private lastUsedMs = performance.now()
  private relistTimer: NodeJS.Timeout | undefined

  constructor(readonly server: McpServer) {}

  /** When the instance was last needed. It is `Infinity` while a call, a task or a subscription needs the instance. */
  get idleSinceMs(): number {
    return this.holds > 0 || this.watchers.haveSubscriptions ? Infinity : this.lastUsedMs
  }

  /** Whether the server may hold state for a grant. A handshake and a list create none. */
  get hasServed(): boolean {
    return this.connection?.rpc.attribution.hasServed ?? false
  }

  /** Why the server is down, if it has crashed. */
  get fault(): string | undefined {
    return this.connection === undefined && this.crash.count > 0 ? this.crash.reason : undefined
  }

  /** How long the server has been starting, or zero if it is not starting. */
  get startingForMs(): number {
    return this.connection?.sessions.size === 0 ? performance.now() - this.connection.startedMs : 0
  }

  /** A legacy server learns a client's capabilities only once, so a client with more of them needs another instance. */
  canServe(client: McpClientInfo): boolean {
    const serverEra = this.connection?.sessions.get(client.era)?.serverInfo.era
    if (this.declaredCapabilities === undefined || serverEra === 'modern') return true
    const needed = relayedCapabilities(client.capabilities, this.server.settings, 'legacy')
    return includesCapabilities(this.declaredCapabilities, needed)
  }

  /** Keeps the instance from counting as idle until `release`. */
  hold(): void {
    this.holds++
  }

  release(): void {
    this.holds--
    this.lastUsedMs = performance.now()
  }

  /** The session for this client, if it can be used without waiting. */
  readySession(client: McpClientInfo): ServerSession | undefined {
    return this.connection?.liveness.checking ? undefined : this.connection?.sessions.get(client.era)
  }

  /** The session for this client. The server is started if need be, and again if `server/discover` kills it. */
  async session(client: McpClientInfo): Promise<ServerSession | Failure> {
    const { probe } = this.server
    const wasProbed = probe.isTriedFor(client)
    const session = await this.connect(client)
    return 'failure' in session && wasProbed && probe.verdict === 'harmful' ? this.connect(client) : session
  }

  watch(watcher: Watcher): Promise<void> {
    this.watchers.add(watcher)
    // A legacy client's calls must come to the instance that it watches, so no other client may fix the capabilities.
    if (watcher.client.era === 'legacy') this.legacyCapabilities(watcher.client)
    return this.resubscribe(watcher)
  }

  unwatch(watcher: Watcher): void {
    this.watchers.all.delete(watcher)
    if (watcher.uris.size === 0) return
    this.lastUsedMs = performance.now()
    this.pruneSubscriptions()
  }

  /** Ends the subscriptions that no watcher needs any more. */
  pruneSubscriptions(): void {
    const needed = new Set([...this.watchers.all].flatMap((watcher) => [...watcher.uris]))
    for (const session of this.connection?.sessions.values() ?? []) session.unsubscribeExcept(needed)
  }

  notifyRootsChanged(): void {
    if (this.declaredCapabilities?.roots) void this.connection?.rpc.notify('notifications/roots/list_changed')
  }

  /** Finds out whether a stdio server that left a request unanswered has hung. Requests wait until that is known. */
  checkLiveness(): void {
    const { latest } = this
    if (latest?.session.isOpen) this.connection?.liveness.check(() => latest.session.ping(latest.client))
  }

  /**
   * Gives the instance a slot in the pool. If another had the slot, `slotFreed` resolves when its process has exited.
   */
  takeSlot(slotFreed: Promise<void> | undefined): void {
    this.stopReason = undefined
    this.lastUsedMs = performance.now()
    this.previousExit = Promise.all([this.previousExit, slotFreed]).then(() => undefined)
  }

  /** Marks the server's state as lost, because no new call will come here. The calls in flight may still finish. */
  retire(reason: string): void {
    if (this.connection !== undefined) this.connection.rpc.lifetime.ended = reason
  }

  /** Ends the process or the HTTP session. The watchers stay, in case the instance gets a slot again. */
  async stop(reason: string): Promise<void> {
    this.stopReason = reason
    this.connection?.rpc.close(reason)
    await this.previousExit
  }

  private async connect(client: McpClientInfo): Promise<ServerSession | Failure> {
    if (this.connection?.liveness.checking) await this.connection.liveness.waitForResult()
    if (this.connection === undefined) {
      const waitMs = this.crash.retryAtMs - performance.now()
      if (waitMs > MAX_RESTART_WAIT_MS) {
        return { failure: `${this.crash.reason}; the next start is in ${Math.ceil(waitMs / 1000)} s`, sent: 'no' }
      }
      await Promise.all([waitMs > 0 && sleep(waitMs), this.previousExit])
    }
    if (this.stopReason !== undefined) return { failure: this.stopReason, sent: 'no' }
    this.connection ??= this.openConnection()
    return this.connection.session(client)
  }

  private openConnection(): ServerConnection {
    const { server } = this
    const rpc: JsonRpcClient = new JsonRpcClient((events) => server.openTransport(events), {
      notified: (method, params) => this.handleNotification(rpc, method, params),
      soleWatcher: () => this.watchers.sole(),
      checkInput: (client, inputRequests) => checkInputRequests(client, server.settings, inputRequests),
      unreadable: (text) => server.logOutput(text),
      fault: (error) => server.logFault(error),
      cancelled: () => this.checkLiveness(),
    })
    const connection = new ServerConnection(rpc, {
      probe: server.probe,
      legacyCapabilities: (client) => this.legacyCapabilities(client),
      openSession: (serverInfo, client) => this.openSession(rpc, serverInfo, client),
    })
    rpc.onClose((reason) => this.handleClose(connection, reason))
    return connection
  }

  private legacyCapabilities(client: McpClientInfo): Capabilities {
    const { settings } = this.server
    const capabilities = settings.shared ? ALL_CLIENT_CAPABILITIES : client.capabilities
    this.declaredCapabilities ??= relayedCapabilities(capabilities, settings, 'legacy')
    return this.declaredCapabilities
  }

  private async openSession(rpc: JsonRpcClient, serverInfo: ServerInfo, client: McpClientInfo): Promise<ServerSession> {
    const session = new ServerSession(rpc, serverInfo, this.server.settings, this.server.drift)
    this.latest = { session, client }
    await session.listenForListChanges(client)
    void session.lists.read('tools', client)
    if (this.crash.count > 0 || this.wasOmitted) {
      // The watchers' lists may be out of date, and a new process has none of their subscriptions.
      this.wasOmitted = false
      for (const method of LIST_CHANGES.keys()) this.watchers.notify(method, new Map(), rpc.attribution)
      for (const watcher of this.watchers.all) void this.resubscribe(watcher)
    }
    return session
  }

  private async resubscribe(watcher: Watcher): Promise<void> {
    if (watcher.uris.size === 0) return
    const session = await this.session(watcher.client)
    if (session instanceof ServerSession)
      await Promise.all([...watcher.uris].map((uri) => session.subscribe(uri, watcher)))
  }

  private handleClose(connection: ServerConnection, reason: string): void {
    this.connection = undefined
    this.latest = undefined
    this.previousExit = connection.rpc.transport.close()
    if (this.stopReason !== undefined) return

    const nowMs = performance.now()
    const count = nowMs - connection.startedMs > STABLE_MS ? 1 : this.crash.count + 1
    const waitMs = backoffMs(count - 1, RESTART_BACKOFF)
    this.crash = { reason, count, retryAtMs: nowMs + waitMs }
    this.server.logFailure(reason)
    // Watchers send no request that would restart the server, so it is restarted for them.
    setTimeout(() => {
      const [watcher] = this.watchers.all
      if (watcher) void this.session(watcher.client)
    }, waitMs).unref()
  }

  private handleNotification(rpc: JsonRpcClient, method: string, params: RawJsonObject): void {
    const staleKinds = LIST_CHANGES.get(method)?.kinds ?? []
    for (const session of this.connection?.sessions.values() ?? []) {
      for (const kind of staleKinds) session.lists.forget(kind)
    }
    if (staleKinds.includes('tools') && this.latest !== undefined) {
      // The tools are read again so that a changed tool reaches the ledger even if no client lists it.
      const { session, client } = this.latest
      this.relistTimer ??= setTimeout(() => {
        this.relistTimer = undefined
        void session.lists.cachedOrRead('tools', client)
      }, RELIST_DELAY_MS).unref()
    }
    this.watchers.notify(method, params, rpc.attribution)
  }
}
