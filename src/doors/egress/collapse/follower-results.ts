// What the followers of a fetch get from it, for each way in which it can end.
import type { Refusal } from '../../../grants/refusal.js'
import { corruptCoding } from '../../../http/content-coding.js'
import type { Miss } from '../cache/cache.js'
import { decodedHeaders, decodeWhole, needsDecoding } from '../cache/codings.js'
import type { BufferedResponse, ResponseHead } from '../cache/message.js'
import { mayShare, varyNames, varyValues, withoutCookies } from '../cache/request.js'
import type { EgressRequest } from '../request.js'
import { type ResponseCheck, refusalFor } from '../upstream/response-check.js'
import type { Subscriber } from './subscriber.js'

/** What answers a request that makes no fetch: a whole response, one that is still arriving, or a refusal. */
export type SharedAnswer = BufferedResponse | Subscriber | Refusal

/** A follower gets an answer, or a new key under which to lead or follow again, or is told to fetch for itself. */
export type FollowerResult = SharedAnswer | { regroup: string } | 'own_fetch'

/** Gives each follower its result. */
export type FollowerResults = (follower: EgressRequest) => FollowerResult | Promise<FollowerResult>

export const FETCH_ALONE: FollowerResults = () => 'own_fetch'

/** Shares a complete response with each follower that may have it, in a content coding which that follower accepts. */
export function shareResponse(
  miss: Miss,
  response: BufferedResponse,
  check: ResponseCheck,
  cacheStatus: string,
): FollowerResults {
  const collapsed = ({ status, headers, body }: BufferedResponse): BufferedResponse => ({
    status,
    headers: [...withoutCookies(headers), 'cache-status', `${cacheStatus}; collapsed`],
    body,
  })
  const asSent = collapsed(response)
  let decoded: Promise<FollowerResult> | undefined
  return (follower) => {
    if (!mayShare(miss.request, follower.cacheRequest, response)) return regroup(follower, response)
    const refusal = refusalFor(check, follower)
    if (refusal !== undefined) return refusal
    if (response.body.length === 0 || !needsDecoding(response.headers, follower.cacheRequest.headers)) return asSent
    // The body is decoded once for all followers, since thousands of decoders at a time would not fit in memory.
    decoded ??= decode(response).then(collapsed, corruptCoding)
    return decoded
  }
}

/** Followers that differ from the leader in a header that `Vary` names may still share a fetch with each other. */
export function regroup({ cacheRequest }: EgressRequest, head: ResponseHead): FollowerResult {
  return { regroup: cacheRequest.key + varyValues(varyNames(head), cacheRequest) }
}

async function decode({ status, headers, body: encoded }: BufferedResponse): Promise<BufferedResponse> {
  const body = await decodeWhole(headers, encoded)
  return { status, headers: [...decodedHeaders(headers), 'content-length', String(body.length)], body }
}
