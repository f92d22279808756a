import { IndexedSet } from '../../../async/indexed-set.js'
import type { Lineage } from '../../../gate/lineage.js'
import type { CallContext } from '../call.js'

/** Limits the input requests that wait for a recipient. It is small because each is reviewed whenever a call ends. */
const MAX_HELD_INPUT_REQUESTS = 32

/** A client's call that is in flight at the server. */
export interface ActiveCall {
  indexInSet: number
  context: CallContext
  /** The task whose result the call waits for, if any. */
  taskId: string | undefined
}

/** An input request that is held back until it is clear which caller it is for. */
interface HeldInputRequest {
  /** The calls that were in flight when the input request came, and still are. */
  candidates: Set<ActiveCall>
  resolve(recipient: CallContext | undefined): void
}

/**
 * Decides which client gets a log message or an input request that does not name its call, as happens over stdio.
 * A server may send one at any time after its reply, so it can concern any grant that the server has ever served.
 * Once a server has served two grants, such messages therefore go to nobody, unless they name a task.
 */
export class CallAttribution {
  private readonly calls = new IndexedSet<ActiveCall>()
  private readonly held = new Set<HeldInputRequest>()
  private firstGrant: string | undefined
  private hasServedSeveral = false

  get hasCalls(): boolean {
    return this.calls.size > 0
  }

  get hasServed(): boolean {
    return this.firstGrant !== undefined
  }

  markServed({ id }: Lineage): void {
    this.firstGrant ??= id
    if (id !== this.firstGrant) this.hasServedSeveral = true
  }

  /** Whether the server has served no grant other than this one. */
  servedOnly({ id }: Lineage): boolean {
    return !this.hasServedSeveral && (this.firstGrant ?? id) === id
  }

  add(context: CallContext, taskId: string | undefined): ActiveCall {
    this.markServed(context.grant)
    return this.calls.add({ indexInSet: 0, context, taskId })
  }

  remove(call: ActiveCall, wasCancelled: boolean): void {
    this.calls.delete(call)
    // A held input request may belong to a cancelled call, so the remaining calls must not inherit it.
    for (const held of this.held) if (wasCancelled && held.candidates.has(call)) this.release(held, undefined)
    for (const held of this.held) if (held.candidates.delete(call)) this.review(held)
  }

  logRecipient(taskId: string | undefined): CallContext | undefined {
    const recipient = soleCaller(this.candidates(taskId))
    return recipient && this.mayReceive(recipient, taskId) ? recipient : undefined
  }

  /** If several callers have calls in flight, this waits until the calls of all but one of them have finished. */
  async inputRecipient(taskId: string | undefined): Promise<CallContext | undefined> {
    const candidates = this.candidates(taskId)
    const allowed = candidates.map((call) => call.context).filter((context) => this.mayReceive(context, taskId))
    if (allowed.length === 0) return undefined
    const recipient = await new Promise<CallContext | undefined>((resolve) => {
      const held = { candidates: new Set(candidates), resolve }
      this.held.add(held)
      this.review(held)
    })
    return allowed.find((context) => context === recipient)
  }

  /**
   * A message that names a task may go to any of its candidates, since only the grant that began a task can wait on it.
   */
  private mayReceive({ grant }: CallContext, taskId: string | undefined): boolean {
    return taskId !== undefined || this.servedOnly(grant)
  }

  private candidates(taskId: string | undefined): ActiveCall[] {
    return this.calls.all().filter((call) => taskId === undefined || call.taskId === taskId)
  }

  /** Releases a held input request if only one caller is left, or fails it if waiting longer cannot help. */
  private review(held: HeldInputRequest): void {
    const calls = [...held.candidates]
    const recipient = soleCaller(calls)
    if (recipient === undefined) {
      // If an input request is held for each of these callers, none will ever finish. Failing one unblocks the others.
      const callers = new Set(calls.map((call) => call.context.callerKey))
      const theirs = [...this.held].filter((other) => [...other.candidates].every((call) => held.candidates.has(call)))
      const isDeadlocked = theirs.length >= callers.size
      if (!isDeadlocked && this.held.size <= MAX_HELD_INPUT_REQUESTS) return
    }
    this.release(held, recipient)
  }

  private release(held: HeldInputRequest, recipient: CallContext | undefined): void {
    this.held.delete(held)
    held.resolve(recipient)
  }
}

/** The context of one of these calls, if they all come from the same caller. */
function soleCaller(calls: ActiveCall[]): CallContext | undefined {
  const last = calls.at(-1)?.context
  return calls.every(({ context }) => context.callerKey === last?.callerKey) ? last : undefined
}
