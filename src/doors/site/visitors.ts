import { LRUCache } from 'lru-cache'
import type { Services } from '../../gate/services.js'
import type { HeaderList } from '../../http/headers.js'
import { clip } from '../../redaction/redactor.js'
import { userAgentIn } from './auth/anonymous.js'

/** How much of a `User-Agent` the ledger keeps. It is a round guess. */
const MAX_USER_AGENT_LENGTH = 200
/** Bounds the cache of `User-Agent` values, in number and in characters. Both are round guesses. */
const USER_AGENT_CACHE = { max: 1000, maxSize: 2 ** 19 }

export type VisitorData = { user_agent?: string }

/** Says what the ledger keeps of a client that has no contract to name it. */
export class Visitors {
  /** Few values make up most traffic, and each has to be searched for secrets only once. */
  private readonly byUserAgent = new LRUCache<string, VisitorData>({
    ...USER_AGENT_CACHE,
    sizeCalculation: (_data, userAgent) => userAgent.length,
  })

  constructor(private readonly services: Services) {
    services.config.watch(() => this.byUserAgent.clear())
  }

  dataOf(headers: HeaderList): VisitorData | undefined {
    const userAgent = userAgentIn(headers)
    if (userAgent === '') return undefined
    const known = this.byUserAgent.get(userAgent)
    if (known !== undefined) return known
    const data = { user_agent: clip(this.services.redactor.text(userAgent), MAX_USER_AGENT_LENGTH) }
    this.byUserAgent.set(userAgent, data)
    return data
  }
}
