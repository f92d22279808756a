import type { Dialler } from '../../http/dialler.js'
import { Collector } from './collector.js'
import { OriginCall, type OriginRequest } from './origin.js'
import type { Place } from './pace/place.js'

/** A request of our own, on a turn that `place` holds. The collector has no result if the time ran out. */
export function fetchWhole(
  dialler: Dialler,
  request: OriginRequest,
  place: Place,
  maxBytes: number,
  timeoutMs: number,
): Promise<Collector> {
  return new Promise((resolve) => {
    const finish = (): void => {
      clearTimeout(timer)
      call.abort()
      resolve(collector)
    }
    const collector = new Collector(maxBytes, undefined, finish)
    const call = new OriginCall(dialler, request, place, collector)
    const timer = setTimeout(finish, timeoutMs).unref()
    call.send()
  })
}
