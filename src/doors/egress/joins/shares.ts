/** What the requests that joined a fetch get from it. */
import { corruptCoding } from '../../../http/decoding.js'
import type { Cache, Miss } from '../cache/cache.js'
import { decodedHeaders, decodeWhole, needsDecoding } from '../cache/codings.js'
import { type Answer, type Head, listOf, type Reply } from '../cache/message.js'
import { mayShare, varyNames, varyValues } from '../cache/request.js'
import type { Errand } from '../errand.js'
import { refusalFor, type Verdict } from '../verdict.js'
import type { Share, Shares } from './joins.js'

export const ALONE: Shares = () => 'alone'

export function sharesOfReply(miss: Miss, reply: Reply, verdict: Verdict): Shares {
  const collapsed = ({ status, headers, body }: Reply): Answer => ({
    status,
    headers: [...listOf(headers), 'cache-status', `${miss.status}; collapsed`],
    body,
  })
  const asSent = collapsed(reply)
  let decoded: Promise<Share> | undefined
  return (joiner) => {
    if (!mayShare(miss.request, joiner.request, reply)) return regroup(joiner, reply)
    const refusal = refusalFor(verdict, joiner)
    if (refusal !== undefined) return refusal
    if (reply.body.length === 0 || !needsDecoding(reply.headers, joiner.request.headers)) return asSent
    // Once for all of them: two thousand decoders at a time would not fit in memory.
    decoded ??= decode(reply).then(collapsed, corruptCoding)
    return decoded
  }
}

export function sharesOfRevalidation(cache: Cache, miss: Miss, notModified: Head): Shares {
  return async (joiner) => (await cache.refreshed(miss, joiner.request, notModified)) ?? 'alone'
}

export function sharesOfBlock(verdict: Verdict): Shares {
  return (joiner) => refusalFor(verdict, joiner) ?? 'alone'
}

/** Those who differ from the leader in a field that the reply varies by may still agree with each other. */
export function regroup({ request }: Errand, head: Head): Share {
  return { regroup: request.key + varyValues(varyNames(head), request) }
}

async function decode({ status, headers, body: coded }: Reply): Promise<Reply> {
  const body = await decodeWhole(headers, coded)
  return { status, headers: { ...decodedHeaders(headers), 'content-length': String(body.length) }, body }
}
