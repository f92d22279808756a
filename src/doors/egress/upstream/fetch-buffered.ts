import type { PaceReservation } from '../../../hosts/pace/reservation.js'
import { BufferingHandler } from '../../../http/client/buffered.js'
import type { HttpClient } from '../../../http/client/client.js'
import { OriginCall, type OriginRequest } from './origin-call.js'

/** A request of our own, on a turn that `place` holds. The collector has no result if the time ran out. */
export function fetchBuffered(
  httpClient: HttpClient,
  request: OriginRequest,
  place: PaceReservation,
  maxBytes: number,
  timeoutMs: number,
): Promise<BufferingHandler> {
  return new Promise((resolve) => {
    const finish = (): void => {
      clearTimeout(timer)
      call.abort()
      resolve(collector)
    }
    const collector = new BufferingHandler(maxBytes, finish)
    const call = new OriginCall(httpClient, request, place, collector)
    const timer = setTimeout(finish, timeoutMs).unref()
    call.send()
  })
}
