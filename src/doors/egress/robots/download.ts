import { entryFor, type Lineage } from '../../../gate/lineage.js'
import type { Services } from '../../../gate/services.js'
import { Refusal } from '../../../grants/refusal.js'
import type { Host, Hosts } from '../../../hosts/host-config.js'
import { PaceReservation } from '../../../hosts/pace/reservation.js'
import type { HostStates } from '../../../hosts/states.js'
import { bufferResponse } from '../../../http/client/buffered.js'
import { describeFailure, UpstreamError } from '../../../http/client/failures.js'
import type { ResponseHandler } from '../../../http/client/upstream-call.js'
import { resolveHttpUrl } from '../../../syntax/redirects.js'
import { decodeStart } from '../cache/codings.js'
import { type BufferedResponse, field } from '../cache/message.js'
import type { EgressRequest } from '../request.js'
import { checkAddress, OriginCall } from '../upstream/origin-call.js'
import { applyRetryAfter } from '../upstream/response-check.js'
import { MAX_ROBOTS_BYTES } from './rules.js'

/** RFC 9309 §2.3.1.2 asks a crawler to follow five redirects. After more, the file is taken to be absent. */
const MAX_REDIRECTS = 5
/** Limits each hop, apart from its waits for the host's gap. The value is a round guess. */
const TIMEOUT_MS = 10_000
/** One byte more than is parsed, so that the parser can tell that the last line was cut. */
const READ_BYTES = MAX_ROBOTS_BYTES + 1
const BAD_CERTIFICATE = /CERT|UNABLE_TO_(GET|VERIFY)|INVALID_(CA|PURPOSE)/

/** The file's text, which is empty if the host has none; or why it could not be read. Waiting cures no `lasting` failure. */
export type Download = { text: string } | { failure: string; lasting?: boolean }

/** Downloads robots.txt. Every hop is guarded, paced and recorded as a request to its own host. */
export class RobotsDownloader {
  constructor(
    private readonly services: Services,
    private readonly hosts: () => Hosts,
    private readonly hostStates: HostStates,
  ) {}

  /** Downloads the file for the host of `cause`, the request that needs it. A refusal means that nothing was sent. */
  async download(cause: EgressRequest, knownDelayMs: number | undefined): Promise<Download | Refusal> {
    let url = new URL('/robots.txt', cause.host.base)
    for (let hop = 0; hop <= MAX_REDIRECTS; hop++) {
      const host = this.hosts().of(url)
      const { pace, maxWaitMs } = host
      const crawlDelayMs = host.base === cause.host.base ? knownDelayMs : undefined
      // The download queues under a name of its own within the root task, so as not to wait behind that task's pages.
      const owner = [cause.owner[0], 'robots.txt'] as const
      // With a gap longer than any wait, a redirect to another path could otherwise never be followed.
      const mayBurst = pace.gapMs >= maxWaitMs && url.pathname !== '/robots.txt'
      const result = await this.hostStates.with(host.stateName, (hostState) => {
        const reservation = new PaceReservation(hostState, { owner, mayBurst, crawlDelayMs, pace, maxWaitMs })
        return this.get(url, host, reservation, cause).finally(() => reservation.leave())
      })
      if (result instanceof Refusal && hop > 0) return { failure: `it redirects to ${host.name}: ${result.code}` }
      if (!(result instanceof URL)) return result
      url = result
    }
    return { text: '' }
  }

  /** Makes one hop. Returns a URL if the host redirects. */
  private async get(
    url: URL,
    host: Host,
    reservation: PaceReservation,
    cause: EgressRequest,
  ): Promise<Download | Refusal | URL> {
    const { httpClient } = this.services
    const refusal =
      reservation.hostState.refusal() ?? (await checkAddress(httpClient, host)) ?? (await reservation.wait())
    if (refusal !== undefined) return refusal
    await this.record(url, host, cause.grant)

    const headers = ['user-agent', cause.userAgent, 'accept', 'text/plain, */*;q=0.8']
    const request = { host, method: 'GET', path: url.pathname + url.search, headers, body: null, idempotent: true }
    // Each of the two retries may have to wait for the host's gap.
    const timeoutMs = TIMEOUT_MS + 2 * Math.min(host.pace.gapMs, host.maxWaitMs)
    const send = (handler: ResponseHandler) => new OriginCall(httpClient, request, reservation, handler).send()
    const { result, cause: error } = await bufferResponse(send, READ_BYTES, timeoutMs)
    if (result === undefined || result instanceof Refusal) {
      const failure = result === undefined || error === undefined ? 'no answer in time' : describeFailure(error)
      return { failure, lasting: error instanceof UpstreamError ? error.isLasting : BAD_CERTIFICATE.test(failure) }
    }
    await applyRetryAfter(reservation.hostState, result)
    return readResponse(result, url)
  }

  /** No grant pays for a download, but the ledger must show why the gateway called the host. */
  private async record(url: URL, host: Host, grant: Lineage): Promise<void> {
    const target = this.services.redactor.target(url.href)
    const entry = { ...entryFor('note', grant), action: 'robots', operation: 'GET', target, host: host.name }
    await this.services.store.transact([], (tx) => tx.record({ ...entry, door: 'egress' }))
  }
}

/** RFC 9309 §2.3.1: a server's error makes the file unreachable, and any other error means that there is none. */
function readResponse({ status, headers, body }: BufferedResponse, url: URL): Download | URL {
  if (status === 429 || status >= 500) return { failure: `status ${status}` }
  const location = status < 400 ? field(headers, 'location') : ''
  if (status >= 300) return (location && resolveHttpUrl(location, url.href)) || { text: '' }
  const text = decodeStart(headers, body)?.bytes.toString('latin1', 0, READ_BYTES)
  return text === undefined ? { failure: 'its content coding is corrupt' } : { text }
}
