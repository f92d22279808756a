import { setTimeout as sleep } from 'node:timers/promises'
import type { Client, Watcher } from '../call.js'
import { ANY_CLIENT, type Capabilities, covers, forbiddenQuestion, relayed } from '../capabilities.js'
import type { Fields } from '../raw-json.js'
import { LIST_CHANGES } from './catalogue.js'
import { Connection } from './connection.js'
import type { Greeting } from './greeting.js'
import { Link } from './link.js'
import { Liveness } from './liveness.js'
import { Peer } from './peer.js'
import type { Server } from './server.js'
import { Watchers } from './watchers.js'
import type { Failure } from './wire.js'

const FIRST_BACKOFF_MS = 100
const MAX_BACKOFF_MS = 30_000
/** A request waits for a restart that is this near, and fails at once otherwise. */
const AWAIT_RESTART_MS = 2000
/** A connection that lasted this long resets the backoff. */
const STABLE_MS = 10_000
const RELIST_MS = 250

/** A server as one tree of grants has it, or as all share it. It starts on demand, and outlives its processes. */
export class Upstream {
  private readonly watchers = new Watchers()
  private connection: Connection | undefined
  private liveness: Liveness | undefined
  private told: Capabilities | undefined
  private holds = 0
  private used_ms = performance.now()
  private crash = { reason: '', count: 0, retry_ms: 0 }
  /** Why it may not run, until the pool gives it a place. */
  private stopped: string | undefined = 'has not been started'
  /** Resolves when the process that had its place has gone. */
  private vacated: Promise<void> | undefined
  private latest: { link: Link; client: Client } | undefined
  private overdue = false
  private relisting: NodeJS.Timeout | undefined

  constructor(readonly server: Server) {}

  /** When it was last needed; undefined while a call, a task or a subscription to a resource needs it. */
  get idleSince_ms(): number | undefined {
    return this.holds > 0 || this.watchers.followResources ? undefined : this.used_ms
  }

  get isWatched(): boolean {
    return this.watchers.all.size > 0
  }

  /** Whether it may hold state for a grant. One that has only been greeted and listed holds none. */
  get hasServed(): boolean {
    return this.connection?.peer.audience.hasServed ?? false
  }

  /** Why it is not running, if that is a fault. */
  get fault(): string | undefined {
    return this.connection === undefined && this.crash.count > 0 ? this.crash.reason : undefined
  }

  /** A legacy server learns a client's capabilities once, so a client with more of them needs another. */
  suits(client: Client): boolean {
    if (this.told === undefined || this.connection?.chosen(client.era)?.greeting.era === 'modern') return true
    return covers(this.told, relayed(client.capabilities, this.server.settings, 'legacy'))
  }

  /** Keeps it from being reaped until `release`. */
  hold(): void {
    this.holds++
  }

  release(): void {
    this.holds--
    this.used_ms = performance.now()
  }

  /** The link for this client, if it is ready now. */
  ready(client: Client): Link | undefined {
    return this.liveness?.isInDoubt ? undefined : this.connection?.chosen(client.era)
  }

  async link(client: Client): Promise<Link | Failure> {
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
    this.used_ms = performance.now()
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
  get startingFor_ms(): number {
    const connection = this.connection
    return connection?.links.size === 0 ? performance.now() - connection.started_ms : 0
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
    this.used_ms = performance.now()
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

  private async connect(client: Client): Promise<Link | Failure> {
    if (this.liveness?.isInDoubt) await this.liveness.verdict()
    if (this.connection === undefined) {
      const wait_ms = this.crash.retry_ms - performance.now()
      if (wait_ms > AWAIT_RESTART_MS) {
        return { failure: `${this.crash.reason}; the next start is in ${Math.ceil(wait_ms / 1000)} s`, sent: 'no' }
      }
      await Promise.all([wait_ms > 0 && sleep(wait_ms), this.vacated])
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

  private start(): Connection {
    const { server } = this
    const peer: Peer = new Peer((events) => server.open(events), {
      notified: (method, params) => this.notified(peer, method, params),
      bystander: () => this.watchers.sole(),
      forbidden: (client, questions) => forbiddenQuestion(client, server.settings, questions),
      unreadable: (text) => server.said(text),
      fault: (error) => server.logFault(error),
      cancelled: () => this.checkLiveness(),
      closed: (reason) => this.lost(connection, reason),
    })
    const connection = new Connection(peer, {
      probe: server.probe,
      tell: (client) => this.tell(client),
      link: (greeting, client) => this.linked(peer, greeting, client),
    })
    this.liveness = new Liveness(peer)
    return connection
  }

  private tell(client: Client): Capabilities {
    const { settings } = this.server
    this.told ??= relayed(settings.shared ? ANY_CLIENT : client.capabilities, settings, 'legacy')
    return this.told
  }

  private async linked(peer: Peer, greeting: Greeting, client: Client): Promise<Link> {
    const { server } = this
    const link = new Link(peer, greeting, server.settings, (tools) => server.drift.note(greeting.era, tools))
    this.latest = { link, client }
    await link.followLists(client)
    void link.catalogue.read('tools', client)
    if (this.crash.count > 0 || this.overdue) {
      this.overdue = false
      for (const method of LIST_CHANGES.keys()) this.watchers.notify(method, new Map(), peer.audience)
      for (const watcher of this.watchers.all) void this.resubscribe(watcher)
    }
    return link
  }

  private async resubscribe(watcher: Watcher): Promise<void> {
    if (watcher.uris.size === 0) return
    const link = await this.link(watcher.client)
    if (link instanceof Link) await Promise.all([...watcher.uris].map((uri) => link.subscribe(uri, watcher)))
  }

  private lost(connection: Connection, reason: string): void {
    this.connection = undefined
    this.liveness = undefined
    this.latest = undefined
    this.vacated = connection.peer.release()
    if (this.stopped !== undefined) return

    const now_ms = performance.now()
    const count = now_ms - connection.started_ms > STABLE_MS ? 1 : this.crash.count + 1
    const backoff_ms = Math.min(FIRST_BACKOFF_MS * 2 ** (count - 1), MAX_BACKOFF_MS)
    this.crash = { reason, count, retry_ms: now_ms + backoff_ms }
    this.server.failed(reason)
    // Watchers send no request that would bring it back.
    setTimeout(() => {
      const [watcher] = this.watchers.all
      if (watcher) void this.link(watcher.client)
    }, backoff_ms).unref()
  }

  private notified(peer: Peer, method: string, params: Fields): void {
    const changed = LIST_CHANGES.get(method)?.kinds ?? []
    for (const link of this.connection?.links ?? []) {
      for (const kind of changed) link.catalogue.forget(kind)
    }
    if (changed.includes('tools')) this.relistSoon()
    this.watchers.notify(method, params, peer.audience)
  }

  /** So that a changed tool is in the ledger whether or not a client lists it. */
  private relistSoon(): void {
    if (this.latest === undefined) return
    const { link, client } = this.latest
    this.relisting ??= setTimeout(() => {
      this.relisting = undefined
      void link.catalogue.recall('tools', client)
    }, RELIST_MS).unref()
  }
}
