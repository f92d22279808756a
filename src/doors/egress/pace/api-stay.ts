import type { ApiConfig } from '../../../config/apis.js'
import type { Lineage } from '../../../gate/callers.js'
import type { Refusal } from '../../../grants/refusal.js'
import type { Stay } from '../../../http/pacer.js'
import type { Site } from '../sites/site.js'
import type { Sites } from '../sites/sites.js'
import { holdFor } from '../sites/standing.js'
import { type Pace, UNCAPPED } from './line.js'
import { ownerOf, Place } from './place.js'

/** Among the sites, an API goes by its name after this. No host can, since a port is digits. */
export const API_PREFIX = 'api:'

export function paceOfApi({ interval, concurrency = UNCAPPED }: ApiConfig): Pace {
  return { gapMs: interval, concurrency, burst: 0 }
}

/** An API is paced as a site is, except that it resumes at full pace after a hold. */
export class ApiStay implements Stay {
  readonly #site: Site
  #place: Place | undefined
  #left = false

  constructor(
    private readonly sites: Sites,
    api: string,
    private readonly config: ApiConfig,
    private readonly grant: Lineage,
  ) {
    this.#site = sites.enter(API_PREFIX + api)
  }

  get free(): boolean {
    const isPaced = this.config.interval > 0 || this.config.concurrency !== undefined
    return !isPaced && this.#site.loading === undefined && !this.held
  }

  get held(): boolean {
    const site = this.#site
    return !this.#left && (site.holdMs() > 0 || site.standing.closure !== undefined)
  }

  async wait(): Promise<Refusal | undefined> {
    const { config, grant } = this
    const site = this.#site
    await site.loading
    if (this.#left) return undefined
    this.#place = new Place(site, {
      owner: ownerOf(grant),
      pace: paceOfApi(config),
      maxWaitMs: config.max_wait,
      mayBurst: false,
    })
    return site.refusal() ?? this.#place.wait()
  }

  sent(): void {
    this.#place?.sent()
  }

  stepAside(): void {
    this.#place?.leave()
    this.#place = undefined
  }

  hold(ms: number): void {
    // If the store does not take it, it still holds on this node.
    this.#site.change((standing, now) => holdFor(standing, ms, now)).catch((error) => this.#site.logFault(error))
  }

  leave(): void {
    this.#left = true
    this.stepAside()
    this.sites.leave(this.#site)
  }
}
