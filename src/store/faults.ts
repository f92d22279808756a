// Logs exceptions and turns them into refusals. An exception is either an outage of the store or a fault, which is a bug
// or damaged data.
import type { Logger } from 'pino'
import { Refusal } from '../grants/refusal.js'
import { StoreUnavailable, unavailable } from './store.js'

/** Marks an error as logged. One error can reach the store that ran a step, and every request that waited. */
const LOGGED = Symbol('logged')

/** Logs an error with its cause, unless that very error has been logged before. */
export function logOnce(log: Logger, error: unknown, message: string): void {
  if (error instanceof Error) {
    if (LOGGED in error) return
    Reflect.defineProperty(error, LOGGED, { value: true })
  }
  log.error({ err: error }, message)
}

/** Logs a fault in work that continues afterwards. An outage is skipped, since the store logs it. */
export function logFault(log: Logger, error: unknown, message: string): undefined {
  if (!(error instanceof StoreUnavailable)) logOnce(log, error, message)
}

/** Turns any exception into a refusal. It logs all but an outage of the store, which the store logs itself. */
export function refusalForFault(error: unknown, log: Logger): Refusal {
  if (error instanceof StoreUnavailable) return unavailable(error)
  logFault(log, error, 'a request failed')
  return new Refusal('internal_error', 'The gateway failed on this request. Its log has the cause.')
}

/** The refusal for a request that is aborted midway because the store is out of reach. */
export function cutByOutage(): Refusal {
  const detail =
    'The gateway cannot reach its ledger, so it cut this request short. If it was sent, it may have been carried out.'
  return new Refusal('store_unavailable', detail)
}

/** Turns an outage of the store into a refusal, and throws any other exception again. */
export function refusalForOutage(error: unknown): Refusal {
  if (error instanceof StoreUnavailable) return unavailable(error)
  throw error
}
