import type { Refusal } from '../grants/refusal.js'
import type { Entry } from '../ledger/entry.js'
import { clip, textForStorage } from '../redaction/redactor.js'
import { logFault } from '../store/faults.js'
import type { GateObserver } from './forwarder.js'
import { entryFor, type Lineage, membersOf, saveGrant } from './lineage.js'
import { type RefusedRequest, recordsArgsOfAttempt, recordsArgsWithoutGrant, shownInLedger } from './recording.js'
import type { Services } from './services.js'

/** How many refusals of one grant and code get an entry each in a second. It is a round guess. */
const UNFOLDED_PER_SECOND = 10
/**
 * The same limit for all grants together, and also a round guess. Past it, the refusals of child grants are folded by
 * their tree, so that a runaway agent cannot fill the ledger by spreading its requests over many children.
 */
const ALL_UNFOLDED_PER_SECOND = 1000
/** How many characters of a refused request's method, and of the refusal's detail, an entry keeps. */
const MAX_METHOD_LENGTH = 100
const MAX_DETAIL_LENGTH = 500

/** The refusals of one grant, or one tree, with one code, in the current second. */
interface Fold {
  /** How many got an entry of their own. */
  recorded: number
  /** How many are waiting to be recorded as one entry. */
  folded: number
  /** Records the last refusal that was folded, with the count. */
  write?: (count: number) => Promise<void>
}

/**
 * Records refusals in the ledger, and counts strikes. So that a flood cannot fill the disk, the refusals past a limit
 * are folded: each second they become one entry with a `count`.
 */
export class RefusalLog {
  private folds = new Map<string, Fold>()
  /** How many refusals got an entry of their own in the current second. */
  private unfolded = 0
  private readonly recordsArgsWithoutGrant: () => boolean
  private readonly timer = setInterval(() => this.flush(), 1000).unref()

  constructor(
    private readonly services: Services,
    private readonly observer: () => GateObserver | undefined,
  ) {
    this.recordsArgsWithoutGrant = services.config.derive(recordsArgsWithoutGrant)
  }

  /** Resolves once the entry is durable, folded or lost. It never rejects, because the refusal stands in any case. */
  async record(
    grant: Lineage | undefined,
    attempted: RefusedRequest,
    refusal: Refusal,
    data?: Entry['data'],
  ): Promise<void> {
    this.observer()?.refused(grant, attempted, refusal.code)
    if (attempted.observed) this.observer()?.wouldRefuse({ ...this.entry(grant, attempted, refusal), data })
    // Agents often make stray web requests. Only an attempt on something that the operator configured is a strike.
    const isStrike = refusal.code === 'out_of_scope' && attempted.door !== 'egress'
    const ownKey = `${grant?.id} ${refusal.code} ${isStrike}`
    const isFlooded = this.unfolded >= ALL_UNFOLDED_PER_SECOND
    const foldsByTree = isFlooded && grant !== undefined && grant.root !== grant.id && !this.folds.has(ownKey)
    const key = foldsByTree ? `under ${grant.root} ${refusal.code} ${isStrike}` : ownKey
    const fold = this.folds.get(key) ?? { recorded: 0, folded: 0 }
    this.folds.set(key, fold)
    // `data` names one client, and the entry one child. Neither must be blamed for all that were folded with it.
    const asRoot = foldsByTree && { grant: grant.root, root: undefined, agent: undefined, task: grant.rootTask }
    const write = (count: number): Promise<void> => {
      const entry = Object.assign(this.entry(grant, attempted, refusal), count > 1 ? { count, ...asRoot } : { data })
      return this.commit(isStrike ? grant : undefined, entry)
    }
    if (fold.recorded === 0 || (fold.recorded < UNFOLDED_PER_SECOND && !isFlooded)) {
      fold.recorded++
      this.unfolded++
      return write(1)
    }
    fold.folded++
    fold.write = write
    // A child that is folded into its tree gets no entry of its own, but its strike counts at once.
    if (isStrike && foldsByTree) return this.commit(grant, undefined)
  }

  /** Records the folded refusals, and starts a new second. */
  async flush(): Promise<void> {
    const { folds } = this
    this.folds = new Map()
    this.unfolded = 0
    await Promise.all([...folds.values()].map(({ write, folded }) => write?.(folded)))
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
      ...(grant === undefined ? { event: 'refuse' } : entryFor('refuse', grant)),
      door,
      allowance,
      class: attempted.class,
      operation: clip(method, MAX_METHOD_LENGTH),
      host,
      ...shownInLedger(redactor, attempted, recordsArgs),
      code: refusal.code,
      observed: attempted.observed,
      meter,
      approval,
      // The detail may quote the arguments.
      detail: recordsArgs ? textForStorage(redactor.text(refusal.detail), MAX_DETAIL_LENGTH) : undefined,
    }
  }

  /** Records `entry`, and counts a strike against `struck` and its ancestors. */
  private async commit(struck: Lineage | undefined, entry: Entry | undefined): Promise<void> {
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
