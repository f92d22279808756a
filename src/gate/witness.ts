import type { Operation } from '../grants/operation.js'
import type { Code, Refusal } from '../grants/refusal.js'
import type { Entry } from '../ledger/entry.js'
import type { Lineage } from './callers.js'

/** Watches all that passes the gate on this node. It is called for every request, so it does no more than count. */
export interface Witness {
  /** Why the node cannot take one more request, if it cannot. Asked before anything is matched or charged. */
  overloaded(): Refusal | undefined
  drawn(draw: Entry): void
  settled(draw: Entry, settle: Entry): void
  refused(grant: Lineage | undefined, attempted: Pick<Operation, 'door' | 'observed'>, code: Code): void
}
