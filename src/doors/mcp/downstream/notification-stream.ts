import { randomUUID } from 'node:crypto'
import { withTimeout } from '../../../async/cancellation.js'
import type { Watcher } from '../call.js'
import { PerGrantCache } from '../per-grant-cache.js'
import { type RawJsonObject, sizeOf } from '../protocol/raw-json.js'
import type { EndpointScope } from '../scope.js'
import { ServerInstance } from '../upstream/instance.js'
import { LIST_CHANGES } from '../upstream/list-cache.js'
import type { ResponseWriter } from './response-writer.js'

const ATTACH_MS = 10_000
const FEEDS = { total: 20_000, perGrant: 1024 }

/** The resources that a client follows, by server. */
export class Followed {
  private readonly uris = new Map<string, Set<string>>()

  at(server: string): Set<string> {
    const uris = this.uris.get(server) ?? new Set()
    this.uris.set(server, uris)
    return uris
  }

  get all(): string[] {
    return [...this.uris.values()].flatMap((uris) => [...uris])
  }

  delete(uri: string): void {
    for (const uris of this.uris.values()) uris.delete(uri)
  }
}

interface StreamClient extends Pick<Watcher, 'client' | 'ask'> {
  followed: Followed
  /** `server` is empty for the gateway's own news. */
  notify(method: string, params: RawJsonObject, server: string): void
  /** The gateway is ending the stream. */
  end(): void
}

/** One client's stream of what the servers in its view say outside any call. */
export class NotificationStream {
  private watches: [ServerInstance, Watcher][] = []

  constructor(
    private readonly scope: EndpointScope,
    readonly writer: ResponseWriter,
    readonly follower: StreamClient,
  ) {}

  get upstreams(): ServerInstance[] {
    return this.watches.map(([upstream]) => upstream)
  }

  async attach(): Promise<void> {
    if (!this.writer.isOpen) return
    const { scope, follower } = this
    const { client, followed, ask: askAtOnce } = follower
    const ask: Watcher['ask'] =
      askAtOnce &&
      (async (questions, withdrawn) => {
        await scope.services.activeRequests.paused
        return askAtOnce(questions, withdrawn)
      })
    const watches = scope.servers.flatMap((server): [ServerInstance, Watcher][] => {
      const uris = followed.at(server.name)
      const upstream = uris.size > 0 ? scope.upstream(server, client) : scope.watchable(server, client)
      const notify = (method: string, params: RawJsonObject): void => this.notify(method, params, server.name)
      const watcher = { grant: scope.caller.grant, client, uris, ask, notify }
      return upstream instanceof ServerInstance ? [[upstream, watcher]] : []
    })
    const attached = watches.map(([upstream, watcher]) => upstream.watch(watcher))
    this.detach()
    this.watches = watches
    await withTimeout(ATTACH_MS, Promise.all(attached))
  }

  detach(): void {
    for (const [upstream, watcher] of this.watches.splice(0)) upstream.unwatch(watcher)
  }

  /** A feed whose grant has ended during a pause is closed before the pause ends, so it gets nothing that was held. */
  private notify(method: string, params: RawJsonObject, server: string): void {
    const { writer } = this
    const send = (): void => this.follower.notify(method, params, server)
    const stillOpen = this.scope.services.activeRequests.paused?.then(() => writer.isOpen)
    if (stillOpen === undefined) send()
    else writer.hold(stillOpen, method.length + sizeOf(params), send)
  }
}

/** Every open feed. Each lasts until its client leaves, its grant ends or the gateway stops. */
export class NotificationStreams {
  private readonly feeds = new PerGrantCache<NotificationStream>(FEEDS, (feed) => feed.follower.end())

  open(scope: EndpointScope, writer: ResponseWriter, follower: StreamClient): NotificationStream {
    const feed = new NotificationStream(scope, writer, follower)
    const id = randomUUID()
    this.feeds.set(scope.grant, id, feed)
    const unwatch = scope.onEnd(follower.end)
    writer.onClose(() => {
      unwatch()
      feed.detach()
      this.feeds.delete(id)
    })
    return feed
  }

  /** The configured servers have changed. */
  refresh(): void {
    for (const feed of this.feeds.all) {
      void feed.attach()
      for (const method of LIST_CHANGES.keys()) feed.follower.notify(method, new Map(), '')
    }
  }
}
