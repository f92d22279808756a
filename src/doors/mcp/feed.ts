import type { Client, Recipient, Watcher } from './call.js'
import type { Outlet } from './outlet.js'
import { within } from './patience.js'
import type { Fields } from './raw-json.js'
import { LIST_CHANGES } from './upstream/catalogue.js'
import { Upstream } from './upstream/upstream.js'
import type { View } from './view.js'

const ATTACH_MS = 10_000
const MAX_FEEDS_PER_GRANT = 1024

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

export interface Follower {
  client: Client
  followed: Followed
  recipient?: Recipient
  notify(method: string, params: Fields, server: string | undefined): void
  /** The gateway is ending the stream. */
  end(): void
}

/** One client's stream of what the servers in its view say outside any call. */
export class Feed {
  private watches: [Upstream, Watcher][] = []
  private detached = false

  constructor(
    private readonly view: View,
    private readonly follower: Follower,
  ) {}

  async attach(): Promise<void> {
    if (this.detached) return
    const { client, followed, recipient } = this.follower
    const previous = this.watches
    this.watches = this.view.servers.flatMap((server): [Upstream, Watcher][] => {
      const upstream = this.view.upstream(server, client)
      const notify = (method: string, params: Fields): void => this.follower.notify(method, params, server.name)
      const watcher = { grant: this.view.grant, uris: followed.at(server.name), recipient, notify }
      return upstream instanceof Upstream ? [[upstream, watcher]] : []
    })
    const attached = this.watches.map(([upstream, watcher]) => upstream.watch(watcher, client))
    for (const [upstream, watcher] of previous) upstream.unwatch(watcher)
    await within(ATTACH_MS, Promise.all(attached))
  }

  detach(): void {
    this.detached = true
    for (const [upstream, watcher] of this.watches.splice(0)) upstream.unwatch(watcher)
  }

  /** The configured servers have changed. */
  refresh(): void {
    void this.attach()
    for (const method of LIST_CHANGES.keys()) this.follower.notify(method, new Map(), undefined)
  }

  end(): void {
    this.follower.end()
  }

  get upstreams(): Upstream[] {
    return this.watches.map(([upstream]) => upstream)
  }
}

/** Every open feed. Each lasts until its client leaves, its grant ends or the gateway stops. */
export class Feeds {
  private readonly byGrant = new Map<string, Set<Feed>>()

  open(view: View, outlet: Outlet, follower: Follower): Feed {
    const feed = new Feed(view, follower)
    const feeds = this.byGrant.get(view.grant) ?? new Set()
    this.byGrant.set(view.grant, feeds.add(feed))
    const [oldest] = feeds
    if (feeds.size > MAX_FEEDS_PER_GRANT) oldest?.end()
    const unwatch = view.onEnd(() => feed.end())
    outlet.onClose(() => {
      unwatch()
      feed.detach()
      if (feeds.delete(feed) && feeds.size === 0) this.byGrant.delete(view.grant)
    })
    return feed
  }

  get all(): Feed[] {
    return [...this.byGrant.values()].flatMap((feeds) => [...feeds])
  }
}
