import { withTimeout } from '../../../async/cancellation.js'
import type { Watcher } from '../call.js'
import { META } from '../protocol/protocol.js'
import { fieldsFrom, type RawJsonObject, stringOf } from '../protocol/raw-json.js'
import type { CallAttribution } from './attribution.js'
import { LIST_CHANGES } from './list-cache.js'

const AWAIT_WATCHER_MS = 5000

/** Those who follow one instance of a server, and which of its news each may hear. */
export class Watchers {
  readonly all = new Set<Watcher>()
  private arrived: (() => void) | undefined

  get uris(): Set<string> {
    return new Set([...this.all].flatMap((watcher) => [...watcher.uris]))
  }

  get followResources(): boolean {
    for (const { uris } of this.all) if (uris.size > 0) return true
    return false
  }

  add(watcher: Watcher): void {
    this.all.add(watcher)
    this.arrived?.()
  }

  notify(method: string, params: RawJsonObject, attribution: CallAttribution): void {
    // Our own subscription's id means nothing to a client.
    if (params.get('_meta')?.includes(META.subscription)) params.delete('_meta')
    const uri = method === 'notifications/resources/updated' ? stringOf(params.get('uri')) : undefined
    for (const watcher of this.all) {
      const mayHear = attribution.mayHear(watcher.grant)
      if (uri !== undefined) {
        const followed = followedUri(uri, watcher.uris)
        // The name of a part, like any other detail, may come from another grant's call.
        if (followed !== undefined) watcher.notify(method, mayHear ? params : fieldsFrom({ uri: followed }))
      } else if (mayHear || method === 'notifications/tasks/status') {
        // Watchers check for themselves whose a task is.
        watcher.notify(method, params)
      } else if (LIST_CHANGES.has(method)) {
        watcher.notify(method, new Map())
      }
    }
  }

  /** The only one, if there is only one. A server may ask for roots a moment before its client opens a stream. */
  async sole(): Promise<Watcher | undefined> {
    if (this.all.size === 0) {
      const arrival = new Promise<void>((resolve) => {
        this.arrived = resolve
      })
      await withTimeout(AWAIT_WATCHER_MS, arrival)
    }
    const [only, other] = this.all
    return other === undefined ? only : undefined
  }
}

/** The subscription that an update is for. An update may name a part of the resource that was subscribed to. */
function followedUri(uri: string, subscribed: ReadonlySet<string>): string | undefined {
  return subscribed.has(uri) ? uri : [...subscribed].find((parent) => uri.startsWith(parent.replace(/\/?$/, '/')))
}
