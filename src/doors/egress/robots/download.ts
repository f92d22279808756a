import { entryFor, type Lineage } from '../../../gate/lineage.js'
import type { Services } from '../../../gate/services.js'
import { Refusal } from '../../../grants/refusal.js'
import type { Host, Hosts } from '../../../hosts/host-config.js'
import { PaceReservation } from '../../../hosts/pace/reservation.js'
import type { HostState } from '../../../hosts/state.js'
import type { HostStates } from '../../../hosts/states.js'
import type { BufferingHandler } from '../../../http/client/buffered.js'
import { resolveHttpUrl } from '../../../syntax/redirects.js'
import { decodeStart } from '../cache/codings.js'
import { field, fieldsOf } from '../cache/message.js'
import { fetchBuffered } from '../upstream/fetch-buffered.js'
import { checkAddress, codeOf } from '../upstream/origin-call.js'
import { applyRetryAfter } from '../upstream/response-check.js'
import { MAX_ROBOTS_BYTES } from './rules.js'

/** RFC 9309 §2.3.1.2. */
const MAX_REDIRECTS = 5
const TIMEOUT_MS = 10_000
const BAD_CERTIFICATE = /CERT|UNABLE_TO_(GET|VERIFY)|INVALID_(CA|PURPOSE)/

/** The request that led us to ask. */
export interface RobotsRequester {
  readonly grant: Lineage
  readonly userAgent: string
  readonly owner: readonly [string, string]
}

/** `lasting`: waiting will not cure it. */
export type Download = { text: string } | { failure: string; lasting?: boolean }

/** Fetches robots.txt. Every hop is guarded, paced and recorded as a request to its own host. */
export class RobotsDownloader {
  constructor(
    private readonly services: Services,
    private readonly hosts: () => Hosts,
    private readonly sites: HostStates,
  ) {}

  /** A refusal means that the origin was not asked. */
  async download(first: Host, asker: RobotsRequester, knownDelayMs: number | undefined): Promise<Download | Refusal> {
    let url = new URL('/robots.txt', first.base)
    for (let hop = 0; hop <= MAX_REDIRECTS; hop++) {
      const host = this.hosts().of(url)
      const target = url
      const crawlDelayMs = host.base === first.base ? knownDelayMs : undefined
      const result = await this.sites.with(host.stateName, (site) => this.hop(target, host, site, asker, crawlDelayMs))
      if (result instanceof Refusal && hop > 0) return { failure: `it redirects to ${host.name}: ${result.code}` }
      if (!(result instanceof URL)) return result
      url = result
    }
    return { text: '' }
  }

  private async hop(
    url: URL,
    host: Host,
    site: HostState,
    asker: RobotsRequester,
    crawlDelayMs: number | undefined,
  ): Promise<Download | Refusal | URL> {
    // Its own name within the job, so that it does not wait behind the task's pages.
    const owner = [asker.owner[0], 'robots.txt'] as const
    const mayBurst = host.pace.gapMs >= host.maxWaitMs && url.pathname !== '/robots.txt'
    const place = new PaceReservation(site, {
      owner,
      mayBurst,
      crawlDelayMs,
      pace: host.pace,
      maxWaitMs: host.maxWaitMs,
    })
    try {
      const refusal = site.refusal() ?? (await checkAddress(this.services.httpClient, host)) ?? (await place.wait())
      if (refusal !== undefined) return refusal
      await this.record(url, host, asker.grant)
      const { result: reply, cause } = await this.get(url, host, place, asker)
      if (reply === undefined || reply instanceof Refusal) {
        const failure = cause === undefined ? 'no answer in time' : codeOf(cause)
        return { failure, lasting: BAD_CERTIFICATE.test(failure) }
      }
      const { status, body } = reply
      const headers = fieldsOf(reply.headers)
      await applyRetryAfter(site, { status, headers })
      if (status === 429 || status >= 500) return { failure: `status ${status}` }
      const location = status < 400 ? field(headers, 'location') : ''
      if (status >= 300) return (location && resolveHttpUrl(location, url.href)) || { text: '' }
      const text = decodeStart(headers, body)?.bytes.toString('latin1', 0, MAX_ROBOTS_BYTES + 1)
      return text === undefined ? { failure: 'its content coding is corrupt' } : { text }
    } finally {
      place.leave()
    }
  }

  /** No grant pays for it, but a site that asks why we came must find it in the ledger. */
  private async record(url: URL, host: Host, grant: Lineage): Promise<void> {
    const target = this.services.redactor.target(url.href)
    const entry = {
      ...entryFor('note', grant),
      action: 'robots',
      operation: 'GET',
      target,
      host: host.name,
    }
    await this.services.store.transact([], (tx) => tx.record({ ...entry, door: 'egress' }))
  }

  private get(url: URL, host: Host, place: PaceReservation, { userAgent }: RobotsRequester): Promise<BufferingHandler> {
    const headers = ['user-agent', userAgent, 'accept', 'text/plain, */*;q=0.8']
    const request = { host, method: 'GET', path: url.pathname + url.search, headers, body: null, idempotent: true }
    const timeoutMs = TIMEOUT_MS + 2 * Math.min(host.pace.gapMs, host.maxWaitMs)
    // One byte more than is read, so that the parser can tell a line that was cut.
    return fetchBuffered(this.services.httpClient, request, place, MAX_ROBOTS_BYTES + 1, timeoutMs)
  }
}
