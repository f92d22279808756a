/** What the requests that joined a fetch get from it. */

import { corruptCoding } from '../../http/decoding.js'
import type { Cache, Miss } from './cache/cache.js'
import { forCaller, needsDecoding } from './cache/codings.js'
import { field, type Head, type Reply } from './cache/message.js'
import { mayShare, varyNames, varyValues } from './cache/request.js'
import type { Errand } from './errand.js'
import { refusalFor, type Verdict } from './hearing.js'
import type { Share, Spoils } from './joins.js'

export const ALONE: Spoils = () => 'alone'

/** Ours goes after those of caches nearer the origin (RFC 9211). */
function cacheStatus({ headers }: Head, ours: string): string {
  return headers['cache-status'] === undefined ? ours : `${field(headers, 'cache-status')}, ${ours}`
}

export function spoilsOfReply(miss: Miss, reply: Reply, verdict: Verdict): Spoils {
  const headers = { ...reply.headers, 'cache-status': cacheStatus(reply, `${miss.status}; collapsed`) }
  const shared = { ...reply, headers }
  let decoded: Promise<Share> | undefined
  return (joiner) => {
    if (!mayShare(miss.request, joiner.request, reply)) return regroup(joiner, reply)
    const refusal = refusalFor(verdict, joiner)
    if (refusal !== undefined || !needsDecoding(headers, joiner.request.headers)) return refusal ?? shared
    // Once for all of them: two thousand decoders at a time would not fit in memory.
    decoded ??= Promise.resolve(forCaller(shared, joiner.request.headers)).catch(corruptCoding)
    return decoded
  }
}

export function spoilsOfRevalidation(cache: Cache, miss: Miss, notModified: Head): Spoils {
  return async (joiner) => (await cache.refreshed(miss, joiner.request, notModified)) ?? 'alone'
}

export function spoilsOfBlock(verdict: Verdict): Spoils {
  return (joiner) => refusalFor(verdict, joiner) ?? 'alone'
}

/** Those who differ from the leader in a field that the reply varies by may still agree with each other. */
export function regroup({ request }: Errand, head: Head): Share {
  return { regroup: request.key + varyValues(varyNames(head), request) }
}
