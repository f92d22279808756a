import { randomUUID } from 'node:crypto'
import type { Core } from '../../../gate/core.js'
import { FIGURES } from './figures.js'
import { LINES, Site, STANDINGS } from './site.js'

const FLUSH_MS = 1000
const IDLE_MS = 60_000
/** Past this, a site is forgotten as soon as no request is using it. */
const IDLE_SITES = 10_000

/** The sites that this node is dealing with. */
export class Sites {
  readonly #sites = new Map<string, Site>()
  readonly #timer = setInterval(() => this.#keepUp(), FLUSH_MS).unref()
  readonly #unwatch: () => void
  readonly #node: string

  constructor(private readonly core: Core) {
    // The one process on SQLite keeps its name, so that after a crash it need not wait out its own leases.
    this.#node = core.config.value.store === undefined ? 'only' : randomUUID()
    this.#unwatch = core.store.watch((key) => {
      if (!key.startsWith('site-')) return
      const line = LINES.idOf(key)
      const site = this.#sites.get(line ?? STANDINGS.idOf(key) ?? FIGURES.idOf(key) ?? '')
      const news = line === undefined ? site?.load() : site?.lineAnnounced()
      news?.catch((error) => site?.logFault(error))
    })
  }

  /** Runs `visit` with the site of this name, whose rows have been read. */
  async with<R>(name: string, visit: (site: Site) => Promise<R>): Promise<R> {
    const site = this.enter(name)
    try {
      await site.loading
      return await visit(site)
    } finally {
      this.leave(site)
    }
  }

  /** Await its `loading`, and `leave` it afterwards. */
  enter(name: string): Site {
    const site = this.#sites.get(name) ?? this.#open(name)
    site.visitors++
    return site
  }

  leave(site: Site): void {
    site.visitors--
    site.lastVisitAt = performance.now()
  }

  underWayAt(name: string): number {
    return this.#sites.get(name)?.visitors ?? 0
  }

  async flush(): Promise<void> {
    await Promise.all([...this.#sites.values()].flatMap(({ observer }) => (observer.hasNews ? observer.flush() : [])))
  }

  async close(): Promise<void> {
    clearInterval(this.#timer)
    this.#unwatch()
    await Promise.all([this.flush(), ...[...this.#sites.values()].map((site) => site.lane.leave())])
  }

  #open(name: string): Site {
    const site = new Site(name, this.core, this.#node)
    this.#sites.set(name, site)
    site.loading = site.load().then(() => {
      site.loading = undefined
    })
    site.loading.catch((error) => {
      site.logFault(error)
      this.#sites.delete(name)
    })
    return site
  }

  #keepUp(): void {
    this.flush()
    const idleSince = performance.now() - (this.#sites.size > IDLE_SITES ? 0 : IDLE_MS)
    for (const [name, site] of this.#sites) {
      if (site.visitors === 0 && !site.lane.isBusy && site.lastVisitAt <= idleSince) this.#sites.delete(name)
    }
  }
}
