import type { Client, Recipient, Watcher } from '../call.js'
import { within } from '../patience.js'
import { META } from '../protocol.js'
import { type Fields, stringOf } from '../raw-json.js'
import { LIST_CHANGES } from './catalogue.js'

const AWAIT_WATCHER_MS = 5000

/** Those who follow one instance of a server, and which of its news each may hear. */
export class Watchers {
  readonly all = new Map<Watcher, Client>()
  /** The one grant that has used the instance, or null once there have been two. */
  private soleGrant: string | null | undefined
  private arrived: (() => void) | undefined

  get uris(): Set<string> {
    return new Set([...this.all.keys()].flatMap((watcher) => [...watcher.uris]))
  }

  usedBy(grant: string): void {
    this.soleGrant = this.soleGrant === undefined || this.soleGrant === grant ? grant : null
  }

  add(watcher: Watcher, client: Client): void {
    this.usedBy(watcher.grant)
    this.all.set(watcher, client)
    this.arrived?.()
  }

  notify(method: string, params: Fields): void {
    // Our own subscription's id means nothing to a client.
    if (params.get('_meta')?.includes(META.subscription)) params.delete('_meta')
    const uri = method === 'notifications/resources/updated' ? stringOf(params.get('uri')) : undefined
    // A stray log line could tell of any grant's work. Watchers check for themselves whose a task is.
    const open = LIST_CHANGES.has(method) || method === 'notifications/tasks/status' || this.soleGrant !== null
    for (const watcher of this.all.keys()) {
      if (uri === undefined ? open : isUnder(uri, watcher.uris)) watcher.notify(method, params)
    }
  }

  /** Whom to ask outside any call. A server may ask for roots a moment before its client opens a stream. */
  async bystander(): Promise<Recipient | undefined> {
    if (this.all.size === 0) {
      const arrival = new Promise<void>((resolve) => {
        this.arrived = resolve
      })
      await within(AWAIT_WATCHER_MS, arrival)
    }
    const [only, ...others] = this.all.keys()
    return this.soleGrant !== null && others.length === 0 ? only?.recipient : undefined
  }
}

/** An update may name a part of the resource that was subscribed to. */
function isUnder(uri: string, subscribed: ReadonlySet<string>): boolean {
  return subscribed.has(uri) || [...subscribed].some((parent) => uri.startsWith(parent.replace(/\/?$/, '/')))
}
