// biome-ignore-all lint/performance/noBarrelFile: this is what the package exports as `metegate/client`.

export { type Ask, type NegotiateOptions, NegotiationError, type Pending } from '../admission/negotiate.js'
export type { AllowanceBudget, Budget } from '../grants/budget.js'
export type { Recorded as LedgerEntry } from '../ledger/entry.js'
export { Admin, type GrantFilter, type LedgerFilter } from './admin.js'
export { Agent, type AgentOptions } from './agent.js'
export type { AllowanceTerms, Approval, Issued, Limits, Narrowing, Page, Renewed } from './api-types.js'
export type { Choice, Exhaustion, ExhaustionHandler, State } from './exhaustion.js'
export { negotiatingFetch } from './negotiating-fetch.js'
export { type Refusal, RefusalError, refusalOf } from './refusal.js'
