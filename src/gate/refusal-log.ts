import type { Refusal } from '../grants/refusal.js'
import type { Entry } from '../ledger/entry.js'
import { clip, textForStorage } from '../redaction/redactor.js'
import { logFault } from '../store/faults.js'
import type { GateObserver } from './forwarder.js'
import { entryFor, type Lineage, membersOf, saveGrant } from './lineage.js'
import { type RefusedRequest, recordsArgsOfAttempt, recordsArgsWithoutGrant, shownInLedger } from './recording.js'
import type { Services } from './services.js'

const UNFOLDED_PER_SECOND = 10
/** Of all grants together. Past it children fold by their tree: a runaway with many is still one runaway. */
const ALL_UNFOLDED_PER_SECOND = 1000

interface Fold {
  recorded: number
  count: number
  /** Writes the last refusal folded, with the count. */
  write?: (count: number) => Promise<void>
}

/** Puts refusals in the ledger, folding a flood of them so that it cannot fill the disk. */
export class RefusalLog {
  private folds = new Map<string, Fold>()
  private unfolded = 0
  private readonly recordsArgsWithoutGrant: () => boolean
  private readonly timer = setInterval(() => this.flush(), 1000).unref()

  constructor(
    private readonly services: Services,
    private readonly seen: GateObserver['refused'],
  ) {
    this.recordsArgsWithoutGrant = services.config.derive(recordsArgsWithoutGrant)
  }

  /** Resolves once the entry is durable, folded, or lost with the store: a refusal stands whatever happens. */
  async record(
    grant: Lineage | undefined,
    attempted: RefusedRequest,
    refusal: Refusal,
    data?: Entry['data'],
  ): Promise<void> {
    this.seen(grant, attempted, refusal.code)
    // Stray web requests are what agents do; an attempt on something that the operator configured is not.
    const strike = refusal.code === 'out_of_scope' && attempted.door !== 'egress'
    const ownKey = `${grant?.id} ${refusal.code} ${strike}`
    const isCrowded = this.unfolded >= ALL_UNFOLDED_PER_SECOND && !this.folds.has(ownKey)
    const tree = isCrowded && grant?.root !== grant?.id ? grant?.root : undefined
    const key = tree === undefined ? ownKey : `under ${tree} ${refusal.code} ${strike}`
    const fold = this.folds.get(key) ?? { recorded: 0, count: 0 }
    this.folds.set(key, fold)
    // `data` names one stranger, and the entry one child, who must not be blamed for all that were folded with it.
    const blame = tree && { grant: tree, root: undefined, agent: undefined, task: grant?.rootTask }
    const write = (count: number): Promise<void> => {
      const entry = Object.assign(this.entry(grant, attempted, refusal), count > 1 ? { count, ...blame } : { data })
      return this.write(strike ? grant : undefined, entry)
    }
    const room = fold.recorded === 0 || (fold.recorded < UNFOLDED_PER_SECOND && this.unfolded < ALL_UNFOLDED_PER_SECOND)
    if (room) {
      fold.recorded++
      this.unfolded++
      return write(1)
    }
    fold.count++
    fold.write = write
    // A child's own record is spoilt at once, though it gets no entry of its own.
    if (strike && tree !== undefined) return this.write(grant, undefined)
  }

  async flush(): Promise<void> {
    const { folds } = this
    this.folds = new Map()
    this.unfolded = 0
    await Promise.all([...folds.values()].map(({ write, count }) => write?.(count)))
  }

  close(): Promise<void> {
    clearInterval(this.timer)
    return this.flush()
  }

  private entry(grant: Lineage | undefined, attempted: RefusedRequest, refusal: Refusal): Entry {
    const { redactor } = this.services
    const { door, method, host } = attempted
    const { allowance, meter, approval } = refusal.details
    const recordsArgs = grant === undefined ? this.recordsArgsWithoutGrant() : recordsArgsOfAttempt(grant, attempted)
    return {
      ...(grant === undefined ? { time: undefined, event: 'refuse' } : entryFor('refuse', grant, grant.root)),
      door,
      allowance,
      class: attempted.class,
      operation: clip(method, 100),
      host,
      ...shownInLedger(redactor, attempted, recordsArgs),
      code: refusal.code,
      observed: attempted.observed,
      meter,
      approval,
      // The detail may quote the arguments.
      detail: recordsArgs ? textForStorage(redactor.text(refusal.detail), 500) : undefined,
    }
  }

  private async write(struck: Lineage | undefined, entry: Entry | undefined): Promise<void> {
    const writing = this.services.store.transact(struck?.keys ?? [], (tx) => {
      const id = entry && tx.record(entry)
      // Ancestors answer for their children, or delegating would be a way to probe with a clean record.
      for (const member of (struck && membersOf(tx, struck)) ?? []) {
        member.grant.strikes++
        member.grant.strike = id ?? member.grant.strike
        saveGrant(tx, member.grant)
      }
    })
    await writing.catch((error) => logFault(this.services.log, error, 'a refusal was not recorded'))
  }
}
