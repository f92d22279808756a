import { randomUUID } from 'node:crypto'
import type { Services } from '../gate/services.js'
import { FLEET_SCHEDULES, HOST_BACKOFFS, HostState } from './state.js'
import { HOST_STATS } from './stats/stats.js'

const FLUSH_MS = 1000
const IDLE_MS = 60_000
/** Past this, a site is forgotten as soon as no request is using it. */
const IDLE_SITES = 10_000

/** The sites that this node is dealing with. */
export class HostStates {
  private readonly sites = new Map<string, HostState>()
  private readonly timer = setInterval(() => this.keepUp(), FLUSH_MS).unref()
  private readonly unwatch: () => void
  private readonly node: string

  constructor(private readonly services: Services) {
    // The one process on SQLite keeps its name, so that after a crash it need not wait out its own leases.
    this.node = services.config.value.store === undefined ? 'only' : randomUUID()
    this.unwatch = services.store.watch((key) => {
      if (!key.startsWith('site-')) return
      const line = FLEET_SCHEDULES.idOf(key)
      const site = this.sites.get(line ?? HOST_BACKOFFS.idOf(key) ?? HOST_STATS.idOf(key) ?? '')
      const news = line === undefined ? site?.load() : site?.lineAnnounced()
      news?.catch((error) => site?.logFault(error))
    })
  }

  /** Runs `visit` with the site of this name, whose rows have been read. */
  async with<R>(name: string, visit: (site: HostState) => Promise<R>): Promise<R> {
    const site = this.enter(name)
    try {
      await site.loading
      return await visit(site)
    } finally {
      this.leave(site)
    }
  }

  /** Await its `loading`, and `leave` it afterwards. */
  enter(name: string): HostState {
    const site = this.sites.get(name) ?? this.open(name)
    site.refCount++
    return site
  }

  leave(site: HostState): void {
    site.refCount--
    site.lastVisitAt = performance.now()
  }

  underWayAt(name: string): number {
    return this.sites.get(name)?.refCount ?? 0
  }

  async flush(): Promise<void> {
    await Promise.all(
      [...this.sites.values()].flatMap(({ stats: observer }) => (observer.hasNews ? observer.flush() : [])),
    )
  }

  async close(): Promise<void> {
    clearInterval(this.timer)
    this.unwatch()
    await Promise.all([this.flush(), ...[...this.sites.values()].map((site) => site.queue.leave())])
  }

  private open(name: string): HostState {
    const site = new HostState(name, this.services, this.node)
    this.sites.set(name, site)
    site.loading = site.load().then(() => {
      site.loading = undefined
    })
    site.loading.catch((error) => {
      site.logFault(error)
      this.sites.delete(name)
    })
    return site
  }

  private keepUp(): void {
    this.flush()
    const idleSince = performance.now() - (this.sites.size > IDLE_SITES ? 0 : IDLE_MS)
    for (const [name, site] of this.sites) {
      if (site.refCount === 0 && !site.queue.isBusy && site.lastVisitAt <= idleSince) this.sites.delete(name)
    }
  }
}
