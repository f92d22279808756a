import type { Duplex } from 'node:stream'
import { backoffMs } from '../../../async/backoff.js'
import { Refusal } from '../../../grants/refusal.js'
import type { Host } from '../../../hosts/host-config.js'
import type { PaceReservation } from '../../../hosts/pace/reservation.js'
import { AddressForbidden, type HttpClient } from '../../../http/client/client.js'
import { describeFailure } from '../../../http/client/failures.js'
import type { ResponseHandler, UpstreamCall, UpstreamRequest } from '../../../http/client/upstream-call.js'
import { type HeaderList, headerIn } from '../../../http/headers.js'

/** An idempotent request is retried this often after a transient error, with a backoff from the second value. */
const MAX_RETRIES = 2
const RETRY_BASE_MS = 100
/** The codes of a connection that was reset, or of a failed TLS handshake. A bad certificate has other codes. */
const TRANSIENT_ERROR = /^(ECONNRESET|EPIPE|EPROTO|ERR_SSL_.*)$/
/** A response whose reader takes nothing for this long gives up its permit, but stays open. This is a round guess. */
const STALLED_MS = 10_000

export interface OriginRequest extends Pick<UpstreamRequest, 'method' | 'path' | 'headers' | 'body' | 'webSocket'> {
  host: Host
  /** Whether sending it twice does no harm. */
  idempotent: boolean
}

/** Asks the address guard about a host ahead of the draw, so that a forbidden or unknown host costs nothing. */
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
  return new Refusal(
    'upstream_failed',
    `${hostname} cannot be reached (${describeFailure(error)}). Nothing was charged.`,
  )
}

function codeOf(error: unknown): string {
  return error instanceof Error && 'code' in error ? String(error.code) : String(error)
}

/**
 * Sends one HTTP request to a host, whether an agent's or the gateway's own, and retries it after a transient error. It
 * starts with the permit that `reservation` already holds, and releases that when the host has finished.
 */
export class OriginCall implements ResponseHandler, UpstreamCall {
  /** How far the request got. A retry does not reset it. */
  sent: UpstreamCall['sent'] = 'no'
  private transfer: UpstreamCall | undefined
  private retries = 0
  /** Runs during the backoff before a retry, or while the reader is stalled. */
  private timer: NodeJS.Timeout | undefined
  private aborted = false

  constructor(
    private readonly httpClient: HttpClient,
    private readonly request: OriginRequest,
    private readonly reservation: PaceReservation,
    private readonly handler: ResponseHandler,
  ) {}

  send(): this {
    const { host, method, path, headers, body, webSocket } = this.request
    const { addressPolicy, base: origin } = host
    // Retries are made here and not by the client, since each must wait for the host's pace.
    const request = { addressPolicy, origin, method, path, headers, body, webSocket, isRetry: this.retries > 0 }
    this.transfer = this.httpClient.send(request, this)
    return this
  }

  /** Breaks the call off. The handler is not called again. */
  abort(): void {
    this.aborted = true
    this.transfer?.abort()
    this.finish()
  }

  sending(): void {
    this.sent = 'maybe'
    this.reservation.sent()
  }

  head(status: number, headers: HeaderList): void {
    this.sent = 'yes'
    this.handler.head(status, headers)
    // A stream of events has no end, and would otherwise keep its permit for good.
    if (headerIn(headers, 'content-type')?.startsWith('text/event-stream')) this.reservation.leave()
  }

  data(chunk: Buffer, resume: () => void): boolean {
    const wantsMore = this.handler.data(chunk, resume)
    clearTimeout(this.timer)
    this.timer = wantsMore ? undefined : setTimeout(() => this.reservation.leave(), STALLED_MS).unref()
    return wantsMore
  }

  end(): void {
    // The handler runs before the permit is released, since what it learns may stop the next request.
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
    // Even a failed handshake has cost the host something, so it starts the gap before the next request.
    this.reservation.sent()
    this.finish()
    const mayRetry = this.request.idempotent && this.sent !== 'yes' && this.retries < MAX_RETRIES
    if (mayRetry && TRANSIENT_ERROR.test(codeOf(cause))) {
      const waitMs = backoffMs(this.retries++, { firstMs: RETRY_BASE_MS, jitter: Math.random() })
      this.timer = setTimeout(() => this.retry(why, cause), waitMs)
    } else {
      this.handler.fail(why, cause)
    }
  }

  private async retry(why: Refusal, cause: Error | undefined): Promise<void> {
    this.timer = undefined
    const refusal = this.reservation.hostState.refusal() ?? (await this.reservation.wait())
    if (this.aborted) return
    if (refusal === undefined) this.send()
    else this.handler.fail(why, cause)
  }

  private finish(): void {
    clearTimeout(this.timer)
    this.reservation.leave()
  }
}
