import type { ApiConfig } from '../../config/sections/apis.js'
import type { Lineage } from '../../gate/lineage.js'
import type { Refusal } from '../../grants/refusal.js'
import { holdFor } from '../backoff.js'
import type { HostPermit } from '../limiter.js'
import type { HostState } from '../state.js'
import type { HostStates } from '../states.js'
import { type Pace, UNCAPPED } from './fleet-schedule.js'
import { ownerOf, PaceReservation } from './reservation.js'

/** Among the sites, an API goes by its name after this. No host can, since a port is digits. */
export const API_PREFIX = 'api:'

export function paceOfApi({ interval, concurrency = UNCAPPED }: ApiConfig): Pace {
  return { gapMs: interval, concurrency, burst: 0 }
}

/** An API is paced as a site is, except that it resumes at full pace after a hold. */
export class ApiPermit implements HostPermit {
  private readonly site: HostState
  private place: PaceReservation | undefined
  private left = false

  constructor(
    private readonly sites: HostStates,
    api: string,
    private readonly config: ApiConfig,
    private readonly grant: Lineage,
  ) {
    this.site = sites.enter(API_PREFIX + api)
  }

  get free(): boolean {
    const isPaced = this.config.interval > 0 || this.config.concurrency !== undefined
    return !isPaced && this.site.loading === undefined && !this.held
  }

  get held(): boolean {
    const site = this.site
    return !this.left && (site.holdMs() > 0 || site.standing.closure !== undefined)
  }

  async wait(): Promise<Refusal | undefined> {
    const { config, grant } = this
    const site = this.site
    await site.loading
    if (this.left) return undefined
    this.place = new PaceReservation(site, {
      owner: ownerOf(grant),
      pace: paceOfApi(config),
      maxWaitMs: config.max_wait,
      mayBurst: false,
    })
    return site.refusal() ?? this.place.wait()
  }

  sent(): void {
    this.place?.sent()
  }

  release(): void {
    this.place?.leave()
    this.place = undefined
  }

  backOff(ms: number): void {
    // If the store does not take it, it still holds on this node.
    this.site.change((standing, now) => holdFor(standing, ms, now)).catch((error) => this.site.logFault(error))
  }

  leave(): void {
    this.left = true
    this.release()
    this.sites.leave(this.site)
  }
}
