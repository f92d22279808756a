/** What the requests that joined a fetch get from it. */
import { corruptCoding } from '../../../http/content-coding.js'
import type { Cache, Miss } from '../cache/cache.js'
import { decodedHeaders, decodeWhole, needsDecoding } from '../cache/codings.js'
import { type BufferedResponse, type CachedResponse, listOf, type ResponseHead } from '../cache/message.js'
import { mayShare, varyNames, varyValues } from '../cache/request.js'
import type { EgressRequest } from '../request.js'
import { type ResponseCheck, refusalFor } from '../upstream/response-check.js'
import type { FollowerResult, FollowerResults } from './pending-fetch.js'

export const ALONE: FollowerResults = () => 'alone'

export function sharesOfReply(miss: Miss, reply: BufferedResponse, verdict: ResponseCheck): FollowerResults {
  const collapsed = ({ status, headers, body }: BufferedResponse): CachedResponse => ({
    status,
    headers: [...listOf(headers), 'cache-status', `${miss.status}; collapsed`],
    body,
  })
  const asSent = collapsed(reply)
  let decoded: Promise<FollowerResult> | undefined
  return (follower) => {
    if (!mayShare(miss.request, follower.cacheRequest, reply)) return regroup(follower, reply)
    const refusal = refusalFor(verdict, follower)
    if (refusal !== undefined) return refusal
    if (reply.body.length === 0 || !needsDecoding(reply.headers, follower.cacheRequest.headers)) return asSent
    // Once for all of them: two thousand decoders at a time would not fit in memory.
    decoded ??= decode(reply).then(collapsed, corruptCoding)
    return decoded
  }
}

export function sharesOfRevalidation(cache: Cache, miss: Miss, notModified: ResponseHead): FollowerResults {
  return async (follower) => (await cache.refreshed(miss, follower.cacheRequest, notModified)) ?? 'alone'
}

export function sharesOfBlock(verdict: ResponseCheck): FollowerResults {
  return (follower) => refusalFor(verdict, follower) ?? 'alone'
}

/** Those who differ from the leader in a field that the reply varies by may still agree with each other. */
export function regroup({ cacheRequest: request }: EgressRequest, head: ResponseHead): FollowerResult {
  return { regroup: request.key + varyValues(varyNames(head), request) }
}

async function decode({ status, headers, body: coded }: BufferedResponse): Promise<BufferedResponse> {
  const body = await decodeWhole(headers, coded)
  return { status, headers: { ...decodedHeaders(headers), 'content-length': String(body.length) }, body }
}
