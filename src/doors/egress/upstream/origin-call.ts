import type { Duplex } from 'node:stream'
import { backoffMs } from '../../../async/backoff.js'
import type { Outcome } from '../../../gate/draw.js'
import { Refusal } from '../../../grants/refusal.js'
import type { Host } from '../../../hosts/host-config.js'
import type { PaceReservation } from '../../../hosts/pace/reservation.js'
import { AddressForbidden, type HttpClient } from '../../../http/client/client.js'
import type { ResponseHandler, UpstreamCall, UpstreamRequest } from '../../../http/client/upstream-call.js'
import { type HeaderList, headerIn } from '../../../http/headers.js'

const RETRIES = 2
const RETRY_BASE_MS = 100
/** A connection that was reset, or a TLS handshake that failed. Faults of a certificate have other codes. */
const TRANSIENT_ERROR = /^(ECONNRESET|EPIPE|EPROTO|UND_ERR_SOCKET|ERR_SSL_.*)$/
/** A reader that takes nothing for this long gives its slot to the others, though its reply stays open. */
const STALLED_MS = 10_000

export interface OriginRequest extends Pick<UpstreamRequest, 'method' | 'path' | 'headers' | 'body' | 'webSocket'> {
  host: Host
  /** Whether sending it twice does no harm. */
  idempotent: boolean
}

/** The address guard, asked ahead of a draw. */
export async function checkAddress(
  httpClient: HttpClient,
  { origin, addressPolicy }: Host,
): Promise<Refusal | undefined> {
  try {
    await httpClient.check(origin.host, origin.port, addressPolicy)
    return undefined
  } catch (error) {
    return refusalForDial(error, origin.host)
  }
}

export function refusalForDial(error: unknown, hostname: string): Refusal {
  if (error instanceof AddressForbidden) return error.refusal
  return new Refusal('upstream_failed', `${hostname} cannot be reached (${codeOf(error)}). Nothing was charged.`)
}

export function codeOf(error: unknown): string {
  return error instanceof Error && 'code' in error ? String(error.code) : String(error)
}

/**
 * The one place where the egress door sends a request to an origin, be it an agent's or our own for robots.txt.
 * It starts on a turn that `place` already holds, and gives the place up when the origin has finished.
 */
export class OriginCall implements ResponseHandler {
  /** `maybe` from just before the first byte is written, `yes` once the origin has answered. */
  sent: Outcome['sent'] = 'no'
  private transfer: UpstreamCall | undefined
  private retries = 0
  private timer: NodeJS.Timeout | undefined
  private aborted = false

  constructor(
    private readonly httpClient: HttpClient,
    private readonly request: OriginRequest,
    private readonly place: PaceReservation,
    private readonly handler: ResponseHandler,
  ) {}

  send(): void {
    const { host, method, path, headers, body, webSocket } = this.request
    const request = { addressPolicy: host.addressPolicy, origin: host.base, method, path, headers, body, webSocket }
    this.transfer = this.httpClient.send(request, this)
  }

  /** The sink hears no more. */
  abort(): void {
    this.aborted = true
    this.transfer?.abort()
    this.finish()
  }

  sending(): void {
    this.sent = 'maybe'
    this.place.sent()
  }

  head(status: number, headers: HeaderList): void {
    this.sent = 'yes'
    this.handler.head(status, headers)
    // A stream of events has no end, and would keep its slot for good.
    if (headerIn(headers, 'content-type')?.startsWith('text/event-stream')) this.place.leave()
  }

  data(chunk: Buffer, resume: () => void): boolean {
    const flows = this.handler.data(chunk, resume)
    clearTimeout(this.timer)
    this.timer = flows ? undefined : setTimeout(() => this.place.leave(), STALLED_MS).unref()
    return flows
  }

  end(): void {
    // The sink goes first: what it learns from the reply may stop the next request.
    this.handler.end()
    this.finish()
  }

  upgrade(headers: HeaderList, socket: Duplex): void {
    this.sent = 'yes'
    this.finish()
    if (this.handler.upgrade === undefined) socket.destroy()
    else this.handler.upgrade(headers, socket)
  }

  fail(why: Refusal, cause?: Error): void {
    // The origin has had to deal with a failed handshake too, so the gap runs from it.
    this.place.sent()
    this.finish()
    const mayRetry = this.request.idempotent && this.sent !== 'yes' && this.retries < RETRIES
    if (mayRetry && TRANSIENT_ERROR.test(codeOf(cause))) {
      const waitMs = backoffMs(this.retries++, { firstMs: RETRY_BASE_MS, jitter: Math.random() })
      this.timer = setTimeout(() => this.retry(why, cause), waitMs)
    } else {
      this.handler.fail(why, cause)
    }
  }

  private async retry(why: Refusal, cause: Error | undefined): Promise<void> {
    this.timer = undefined
    const refusal = this.place.hostState.refusal() ?? (await this.place.wait())
    if (this.aborted) return
    if (refusal === undefined) this.send()
    else this.handler.fail(why, cause)
  }

  private finish(): void {
    clearTimeout(this.timer)
    this.place.leave()
  }
}
