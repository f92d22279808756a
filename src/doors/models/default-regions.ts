// Remembers which of a provider's accounts confine calls to a region by default. Only a reply shows that.
import { LRUCache } from 'lru-cache'
import { digestOf } from '../../gate/tokens.js'
import type { ModelRequest } from './request/model-request.js'

/** An account's default can be changed, so a reply speaks for it only this long, which covers an agent's next step. */
const REMEMBERED_MS = 5 * 60_000
/** Bounds the pairs of account and model that a node remembers. A round guess. */
const MAX_REMEMBERED = 10_000

/** For each account and model, whether its recent calls paid the regional surcharge without having asked for a region. */
export class DefaultRegions {
  private readonly paidSurcharge = new LRUCache<string, boolean>({ max: MAX_REMEMBERED, ttl: REMEMBERED_MS })

  /** Replies can end out of order, so a regional one outweighs later ones, until the account leaves the model idle. */
  noteReply(account: string, request: ModelRequest, wasRegional: boolean): void {
    const key = keyOf(account, request)
    if (key !== undefined) this.paidSurcharge.set(key, wasRegional || this.paidSurcharge.get(key) === true)
  }

  /** Whether the request takes the account's default region, and the account's recent calls to this model paid no surcharge. */
  paidNoSurcharge(account: string, request: ModelRequest): boolean {
    const key = keyOf(account, request)
    return key !== undefined && this.paidSurcharge.get(key) === false
  }
}

/**
 * The key is undefined unless the request leaves its region to the account, and runs one model. It includes the model
 * because older models never pay the surcharge.
 */
function keyOf(account: string, request: ModelRequest): string | undefined {
  const { region, model, otherModels, features } = request
  if (region !== 'account_default' || otherModels.length > 0 || features.has('fallbacks')) return undefined
  return digestOf(JSON.stringify([model, account]))
}
