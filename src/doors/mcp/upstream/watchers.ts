import { withTimeout } from '../../../async/cancellation.js'
import type { Watcher } from '../call.js'
import { LIST_CHANGES, META } from '../protocol/protocol.js'
import { fieldsFrom, type RawJsonObject, stringOf } from '../protocol/raw-json.js'
import type { CallAttribution } from './attribution.js'

/** A server may ask for roots a moment before its client opens a stream, so it waits this long. It is a round guess. */
const FIRST_WATCHER_TIMEOUT_MS = 5000

/** The clients that watch one instance of a server. This class decides which notifications each of them may see. */
export class Watchers {
  readonly all = new Set<Watcher>()
  private onAdded: (() => void) | undefined

  get haveSubscriptions(): boolean {
    return [...this.all].some(({ uris }) => uris.size > 0)
  }

  add(watcher: Watcher): void {
    this.all.add(watcher)
    this.onAdded?.()
  }

  /** A notification's details may come from any grant's call, so they are left out if the server has served another. */
  notify(method: string, params: RawJsonObject, attribution: CallAttribution): void {
    // The id of the gateway's own subscription means nothing to a client.
    if (params.get('_meta')?.includes(META.subscription)) params.delete('_meta')
    const uri = method === 'notifications/resources/updated' ? stringOf(params.get('uri')) : undefined
    for (const watcher of this.all) {
      const maySeeDetails = attribution.servedOnly(watcher.grant)
      if (uri !== undefined) {
        const subscribed = subscriptionFor(uri, watcher.uris)
        if (subscribed !== undefined) watcher.notify(method, maySeeDetails ? params : fieldsFrom({ uri: subscribed }))
      } else if (maySeeDetails || method === 'notifications/tasks/status') {
        // Each watcher checks for itself that a task belongs to its grant.
        watcher.notify(method, params)
      } else if (LIST_CHANGES.has(method)) {
        watcher.notify(method, new Map())
      }
    }
  }

  /** The watcher, if there is exactly one. If there is none yet, this waits briefly for one. */
  async sole(): Promise<Watcher | undefined> {
    if (this.all.size === 0) {
      const added = new Promise<void>((resolve) => {
        this.onAdded = resolve
      })
      await withTimeout(FIRST_WATCHER_TIMEOUT_MS, added)
    }
    const [first, second] = this.all
    return second === undefined ? first : undefined
  }
}

/** The subscribed URI that an update belongs to. An update may name a part of the resource that was subscribed to. */
function subscriptionFor(uri: string, subscribed: ReadonlySet<string>): string | undefined {
  return subscribed.has(uri) ? uri : [...subscribed].find((parent) => uri.startsWith(parent.replace(/\/?$/, '/')))
}
