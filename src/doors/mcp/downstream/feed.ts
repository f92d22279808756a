import { randomUUID } from 'node:crypto'
import type { Watcher } from '../call.js'
import { Owned } from '../owned.js'
import { type Fields, sizeOf } from '../raw-json.js'
import { LIST_CHANGES } from '../upstream/catalogue.js'
import { Upstream } from '../upstream/upstream.js'
import type { View } from '../view.js'
import { within } from '../waiting.js'
import type { Outlet } from './outlet.js'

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

interface Follower extends Pick<Watcher, 'client' | 'ask'> {
  followed: Followed
  /** `server` is empty for the gateway's own news. */
  notify(method: string, params: Fields, server: string): void
  /** The gateway is ending the stream. */
  end(): void
}

/** One client's stream of what the servers in its view say outside any call. */
export class Feed {
  private watches: [Upstream, Watcher][] = []

  constructor(
    private readonly view: View,
    readonly outlet: Outlet,
    readonly follower: Follower,
  ) {}

  get upstreams(): Upstream[] {
    return this.watches.map(([upstream]) => upstream)
  }

  async attach(): Promise<void> {
    if (!this.outlet.isOpen) return
    const { view, follower } = this
    const { client, followed, ask: askAtOnce } = follower
    const ask: Watcher['ask'] =
      askAtOnce &&
      (async (questions, withdrawn) => {
        await view.gate.traffic.paused
        return askAtOnce(questions, withdrawn)
      })
    const watches = view.servers.flatMap((server): [Upstream, Watcher][] => {
      const uris = followed.at(server.name)
      const upstream = uris.size > 0 ? view.upstream(server, client) : view.watchable(server, client)
      const notify = (method: string, params: Fields): void => this.notify(method, params, server.name)
      const watcher = { grant: view.caller.grant, client, uris, ask, notify }
      return upstream instanceof Upstream ? [[upstream, watcher]] : []
    })
    const attached = watches.map(([upstream, watcher]) => upstream.watch(watcher))
    this.detach()
    this.watches = watches
    await within(ATTACH_MS, Promise.all(attached))
  }

  detach(): void {
    for (const [upstream, watcher] of this.watches.splice(0)) upstream.unwatch(watcher)
  }

  /** A feed whose grant has ended during a pause is closed before the pause ends, so it gets nothing that was held. */
  private notify(method: string, params: Fields, server: string): void {
    const { outlet } = this
    const send = (): void => this.follower.notify(method, params, server)
    const stillOpen = this.view.gate.traffic.paused?.then(() => outlet.isOpen)
    if (stillOpen === undefined) send()
    else outlet.hold(stillOpen, method.length + sizeOf(params), send)
  }
}

/** Every open feed. Each lasts until its client leaves, its grant ends or the gateway stops. */
export class Feeds {
  private readonly feeds = new Owned<Feed>(FEEDS, (feed) => feed.follower.end())

  open(view: View, outlet: Outlet, follower: Follower): Feed {
    const feed = new Feed(view, outlet, follower)
    const id = randomUUID()
    this.feeds.set(view.grant, id, feed)
    const unwatch = view.onEnd(follower.end)
    outlet.onClose(() => {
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
