import type { Remaining } from '../grants/meters/check.js'
import type { HeaderList } from '../http/headers.js'

/** Adds `RateLimit-Policy` and `RateLimit`, as in draft-ietf-httpapi-ratelimit-headers. This is their only writer. */
export function addRateLimit(headers: HeaderList, { remaining, limits, rate, in_flight }: Remaining): void {
  let policy = ''
  let state = ''
  if (remaining.calls !== undefined) {
    policy += `, "total";q=${limits.calls}`
    state += `, "total";r=${remaining.calls}`
  }
  if (rate !== undefined) {
    policy += `, "rate";q=${rate.quota.count};w=${Math.ceil(rate.quota.per_ms / 1000)}`
    state += `, "rate";r=${rate.left}`
  }
  if (in_flight !== undefined) {
    policy += `, "inflight";q=${in_flight.limit};qu="concurrent-requests"`
    state += `, "inflight";r=${in_flight.left}`
  }
  if (remaining.bytes !== undefined) {
    policy += `, "bytes";q=${limits.bytes};qu="content-bytes"`
    state += `, "bytes";r=${remaining.bytes}`
  }
  if (policy !== '') headers.push('ratelimit-policy', policy.slice(2), 'ratelimit', state.slice(2))
}
