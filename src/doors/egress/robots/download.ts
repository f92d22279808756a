import { addressIn } from '../../../client/redirects.js'
import { entryFor, type Lineage } from '../../../gate/callers.js'
import type { Core } from '../../../gate/core.js'
import { Refusal } from '../../../grants/refusal.js'
import type { Dialler } from '../../../http/dialler.js'
import { decodeStart } from '../cache/codings.js'
import { field } from '../cache/message.js'
import type { Collector } from '../collector.js'
import type { Host, Hosts } from '../hosts.js'
import { checkAddress, codeOf } from '../origin.js'
import { Place } from '../pace/place.js'
import type { Site } from '../sites/site.js'
import type { Sites } from '../sites/sites.js'
import { heedSlowDown } from '../verdict.js'
import { fetchWhole } from '../whole.js'
import { MAX_ROBOTS_BYTES } from './rules.js'

/** RFC 9309 §2.3.1.2. */
const MAX_REDIRECTS = 5
const TIMEOUT_MS = 10_000
const BAD_CERTIFICATE = /CERT|UNABLE_TO_(GET|VERIFY)|INVALID_(CA|PURPOSE)/

/** The request that led us to ask. */
export interface Asker {
  readonly grant: Lineage
  readonly userAgent: string
  readonly owner: readonly [string, string]
}

/** `lasting`: waiting will not cure it. */
export type Download = { text: string } | { failure: string; lasting?: boolean }

/** Fetches robots.txt. Every hop is guarded, paced and recorded as a request to its own host. */
export class RobotsDownloader {
  constructor(
    private readonly core: Core,
    private readonly dialler: Dialler,
    private readonly hosts: () => Hosts,
    private readonly sites: Sites,
  ) {}

  /** A refusal means that the origin was not asked. */
  async download(first: Host, asker: Asker, knownDelayMs: number | undefined): Promise<Download | Refusal> {
    let url = new URL('/robots.txt', first.base)
    for (let hop = 0; hop <= MAX_REDIRECTS; hop++) {
      const host = this.hosts().of(url)
      const target = url
      const crawlDelayMs = host.base === first.base ? knownDelayMs : undefined
      const result = await this.sites.with(host.site, (site) => this.#hop(target, host, site, asker, crawlDelayMs))
      if (result instanceof Refusal && hop > 0) return { failure: `it redirects to ${host.name}: ${result.code}` }
      if (!(result instanceof URL)) return result
      url = result
    }
    return { text: '' }
  }

  async #hop(
    url: URL,
    host: Host,
    site: Site,
    asker: Asker,
    crawlDelayMs: number | undefined,
  ): Promise<Download | Refusal | URL> {
    // Its own name within the job, so that it does not wait behind the task's pages.
    const owner = [asker.owner[0], 'robots.txt'] as const
    const mayBurst = host.pace.gapMs >= host.maxWaitMs && url.pathname !== '/robots.txt'
    const place = new Place(site, { owner, mayBurst, crawlDelayMs, pace: host.pace, maxWaitMs: host.maxWaitMs })
    try {
      const refusal = site.refusal() ?? (await checkAddress(this.dialler, host)) ?? (await place.wait())
      if (refusal !== undefined) return refusal
      await this.#record(url, host, asker.grant)
      const { result: reply, cause } = await this.#get(url, host, place, asker)
      if (reply === undefined || reply instanceof Refusal) {
        const failure = cause === undefined ? 'no answer in time' : codeOf(cause)
        return { failure, lasting: BAD_CERTIFICATE.test(failure) }
      }
      const { status, headers, body } = reply
      await heedSlowDown(site, reply)
      if (status === 429 || status >= 500) return { failure: `status ${status}` }
      const location = status < 400 ? field(headers, 'location') : ''
      if (status >= 300) return (location && addressIn(location, url.href)) || { text: '' }
      const text = decodeStart(headers, body)?.bytes.toString('latin1', 0, MAX_ROBOTS_BYTES + 1)
      return text === undefined ? { failure: 'its content coding is corrupt' } : { text }
    } finally {
      place.leave()
    }
  }

  /** No grant pays for it, but a site that asks why we came must find it in the ledger. */
  async #record(url: URL, host: Host, grant: Lineage): Promise<void> {
    const target = this.core.redactor.target(url.href)
    const entry = {
      ...entryFor('note', grant, grant.root),
      action: 'robots',
      operation: 'GET',
      target,
      host: host.name,
    }
    await this.core.store.transact([], (tx) => tx.record({ ...entry, door: 'egress' }))
  }

  #get(url: URL, host: Host, place: Place, { userAgent }: Asker): Promise<Collector> {
    const headers = ['user-agent', userAgent, 'accept', 'text/plain, */*;q=0.8']
    const request = { host, method: 'GET', path: url.pathname + url.search, headers, body: null, repeatable: true }
    const timeoutMs = TIMEOUT_MS + 2 * Math.min(host.pace.gapMs, host.maxWaitMs)
    // One byte more than is read, so that the parser can tell a line that was cut.
    return fetchWhole(this.dialler, request, place, MAX_ROBOTS_BYTES + 1, timeoutMs)
  }
}
