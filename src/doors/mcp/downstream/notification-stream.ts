import { randomUUID } from 'node:crypto'
import { withTimeout } from '../../../async/cancellation.js'
import type { Watcher } from '../call.js'
import type { EndpointView } from '../endpoint-view.js'
import { PerGrantCache } from '../per-grant-cache.js'
import { LIST_CHANGES } from '../protocol/protocol.js'
import { type RawJsonObject, sizeOf } from '../protocol/raw-json.js'
import { ServerInstance } from '../upstream/instance.js'
import type { ResponseWriter } from './response-writer.js'

/** Limits the wait for slow servers to renew a stream's subscriptions. It is a round guess. */
const ATTACH_TIMEOUT_MS = 10_000
/** These are the same as the bounds on legacy sessions, since each session has one stream. */
const STREAM_BOUNDS = { total: 20_000, perGrant: 1024 }
/** Limits the resources that one legacy session or one modern stream follows. It is a round guess. */
export const MAX_SUBSCRIPTIONS = 100

/** The resources to which a client has subscribed, by the name of their server. */
export class SubscribedUris {
  private readonly byServer = new Map<string, Set<string>>()

  get all(): string[] {
    return [...this.byServer.values()].flatMap((uris) => [...uris])
  }

  /** The live set for one server. That server's `Watcher` shares it, and so sees every change. */
  at(server: string): Set<string> {
    const uris = this.byServer.get(server) ?? new Set()
    this.byServer.set(server, uris)
    return uris
  }

  delete(uri: string): void {
    for (const uris of this.byServer.values()) uris.delete(uri)
  }
}

/** The part of a notification stream that differs between the eras. */
interface StreamClient extends Pick<Watcher, 'client' | 'requestInput'> {
  subscribed: SubscribedUris
  /** `server` is empty if the notification is the gateway's own. */
  notify(method: string, params: RawJsonObject, server: string): void
  /** Ends the stream from the gateway's side. */
  end(): void
}

/** One client's stream of what the servers in its grant's scope send outside any call. */
export class NotificationStream {
  /** The stream's watcher at each instance. */
  watchers = new Map<ServerInstance, Watcher>()

  constructor(
    private readonly view: EndpointView,
    readonly writer: ResponseWriter,
    readonly streamClient: StreamClient,
  ) {}

  /** Watches the servers that are in scope now. The old watchers leave afterwards, so that no subscription lapses. */
  async attach(): Promise<void> {
    if (!this.writer.isOpen) return
    const { view } = this
    const { client, subscribed, requestInput: requestNow } = this.streamClient
    const requestInput: Watcher['requestInput'] =
      requestNow &&
      (async (inputRequests, cancellation) => {
        await view.services.activeRequests.paused
        return requestNow(inputRequests, cancellation)
      })
    const watchers = new Map<ServerInstance, Watcher>()
    for (const server of view.servers) {
      const uris = subscribed.at(server.name)
      const instance = view.obtainInstance(server, client, uris.size > 0 ? 'call' : 'listen')
      if (!(instance instanceof ServerInstance)) continue
      const notify = (method: string, params: RawJsonObject): void => this.notify(method, params, server.name)
      watchers.set(instance, { grant: view.caller.grant, client, uris, requestInput, notify })
    }
    const attached = [...watchers].map(([instance, watcher]) => instance.watch(watcher))
    this.detach()
    this.watchers = watchers
    await withTimeout(ATTACH_TIMEOUT_MS, Promise.all(attached))
  }

  detach(): void {
    for (const [instance, watcher] of this.watchers) instance.unwatch(watcher)
    this.watchers.clear()
  }

  /**
   * Notifications are held back while the node is paused because it cannot reach the store. If the grant ended
   * meanwhile, the stream is closed before the pause ends, and so gets none of them.
   */
  private notify(method: string, params: RawJsonObject, server: string): void {
    const { writer } = this
    const send = (): void => this.streamClient.notify(method, params, server)
    const stillOpen = this.view.services.activeRequests.paused?.then(() => writer.isOpen)
    if (stillOpen === undefined) send()
    else writer.sendWhenAllowed(stillOpen, method.length + sizeOf(params), send)
  }
}

/**
 * The open notification streams of this node. Each lasts until its client leaves, its grant ends or the gateway stops.
 */
export class NotificationStreams {
  private readonly streams = new PerGrantCache<NotificationStream>(STREAM_BOUNDS, (stream) => stream.streamClient.end())

  open(view: EndpointView, writer: ResponseWriter, streamClient: StreamClient): NotificationStream {
    const stream = new NotificationStream(view, writer, streamClient)
    const id = randomUUID()
    this.streams.set(view.caller.grant.id, id, stream)
    const stopListening = view.onGrantEnd(streamClient.end)
    writer.onClose(() => {
      stopListening()
      stream.detach()
      this.streams.delete(id)
    })
    return stream
  }

  /** After a reload, attaches each stream to the new servers, and tells its client that every list may have changed. */
  refresh(): void {
    for (const stream of this.streams.all) {
      void stream.attach()
      for (const method of LIST_CHANGES.keys()) stream.streamClient.notify(method, new Map(), '')
    }
  }
}
