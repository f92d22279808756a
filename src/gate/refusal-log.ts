import type { Code, Refusal } from '../grants/refusal.js'
import type { Entry } from '../ledger/entry.js'
import { clip, textForStorage } from '../redaction/redactor.js'
import { logFault } from '../store/faults.js'
import { isBackgroundTraffic } from './background.js'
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
/**
 * For how many clients a second refusals are folded apart, by their workload or `User-Agent`. Anyone can make up more of
 * those, so the rest are folded together, without a name. The value is a round guess.
 */
const NAMED_FOLDS_PER_SECOND = 200
/** How many characters of a refused request's method, and of the refusal's detail, an entry keeps. */
const MAX_METHOD_LENGTH = 100
const MAX_DETAIL_LENGTH = 500

/** Background traffic is marked only where it was never meant to pass. A spent budget is always shown for itself. */
const BACKGROUND_CODES: Code[] = ['out_of_scope', 'not_found', 'invalid_request']

/** The refusals of one grant, or one tree, with one code, in the current second. */
interface Fold {
  /** How many got an entry of their own. */
  recorded: number
  /** The rest, by the name of their client. Those that have no name are under the empty string. */
  byClient: Map<string, FoldedRefusals>
}

/** Refusals that are waiting to be recorded as one entry. */
interface FoldedRefusals {
  count: number
  /** The parts of `data` on which they all agree. No client must be blamed for the others that were folded with it. */
  data: Entry['data']
  /** Records the last of them, with the count and the shared data. */
  write(folded: FoldedRefusals): Promise<void>
}

/**
 * Records refusals in the ledger, and counts strikes. So that a flood cannot fill the disk, the refusals past a limit
 * are folded: each second they become one entry with a `count`.
 */
export class RefusalLog {
  private folds = new Map<string, Fold>()
  /** How many refusals got an entry of their own in the current second. */
  private unfolded = 0
  private namedFolds = 0
  private readonly recordsArgsWithoutGrant: () => boolean
  private readonly timer = setInterval(() => this.flush(), 1000).unref()

  constructor(
    private readonly services: Services,
    private readonly observer: () => GateObserver | undefined,
  ) {
    this.recordsArgsWithoutGrant = services.config.derive(recordsArgsWithoutGrant)
  }

  /** Resolves once the entry is durable, folded or lost. It never rejects, because the refusal stands in any case. */
  async record(grant: Lineage | undefined, attempted: RefusedRequest, refusal: Refusal): Promise<void> {
    this.observer()?.refused(grant, attempted, refusal.code)
    if (attempted.observed)
      this.observer()?.wouldRefuse({ ...this.entry(grant, attempted, refusal), data: attempted.ledgerData })
    const isBackground = BACKGROUND_CODES.includes(refusal.code) && isBackgroundTraffic(attempted)
    // Agents often make stray web requests. Only an attempt on something that the operator configured is a strike.
    const isStrike = refusal.code === 'out_of_scope' && attempted.door !== 'egress' && !isBackground
    const kind = `${refusal.code} ${isStrike} ${isBackground}`
    const ownKey = `${grant?.id} ${kind}`
    const isFlooded = this.unfolded >= ALL_UNFOLDED_PER_SECOND
    const foldsByTree = isFlooded && grant !== undefined && grant.root !== grant.id && !this.folds.has(ownKey)
    const key = foldsByTree ? `under ${grant.root} ${kind}` : ownKey
    const fold: Fold = this.folds.get(key) ?? { recorded: 0, byClient: new Map() }
    this.folds.set(key, fold)
    const struck = isStrike ? grant : undefined
    const ownData = isBackground ? { ...attempted.ledgerData, background: true } : attempted.ledgerData
    if (fold.recorded === 0 || (fold.recorded < UNFOLDED_PER_SECOND && !isFlooded)) {
      fold.recorded++
      this.unfolded++
      return this.commit(struck, { ...this.entry(grant, attempted, refusal), data: ownData })
    }
    const client = this.clientOf(fold, attempted)
    const earlier = fold.byClient.get(client)
    // The entry names one child or one workload, which must not be blamed for all that were folded with it.
    const asRoot = foldsByTree && { grant: grant.root, root: undefined, agent: undefined, task: grant.rootTask }
    const shown = client === '' ? { ...attempted, holder: undefined } : attempted
    fold.byClient.set(client, {
      count: (earlier?.count ?? 0) + 1,
      data: earlier === undefined ? ownData : sharedData(earlier.data, ownData),
      write: ({ count, data }) =>
        this.commit(struck, { ...this.entry(grant, shown, refusal), ...(count > 1 && { count, ...asRoot }), data }),
    })
    // A child that is folded into its tree gets no entry of its own, but its strike counts at once.
    if (isStrike && foldsByTree) return this.commit(grant, undefined)
  }

  /** Records the folded refusals, and starts a new second. */
  async flush(): Promise<void> {
    const { folds } = this
    this.folds = new Map()
    this.unfolded = 0
    this.namedFolds = 0
    const waiting = [...folds.values()].flatMap(({ byClient }) => [...byClient.values()])
    await Promise.all(waiting.map((folded) => folded.write(folded)))
  }

  close(): Promise<void> {
    clearInterval(this.timer)
    return this.flush()
  }

  /** The name under which a refusal is folded: its client's, unless too many clients have been named this second. */
  private clientOf({ byClient }: Fold, { holder, ledgerData }: RefusedRequest): string {
    const name =
      holder === undefined
        ? ledgerData?.user_agent && `agent ${ledgerData.user_agent}`
        : `holder ${holder.workload ?? holder.task}`
    if (typeof name !== 'string') return ''
    return byClient.has(name) || this.namedFolds++ < NAMED_FOLDS_PER_SECOND ? name : ''
  }

  private entry(grant: Lineage | undefined, attempted: RefusedRequest, refusal: Refusal): Entry {
    const { redactor } = this.services
    const { door, method, host, holder } = attempted
    const { allowance, meter, needed, approval } = refusal.details
    const recordsArgs = grant === undefined ? this.recordsArgsWithoutGrant() : recordsArgsOfAttempt(grant, attempted)
    return {
      ...(grant === undefined
        ? { event: 'refuse', agent: holder?.agent, task: holder?.task, workload: holder?.workload }
        : entryFor('refuse', grant)),
      door,
      allowance,
      class: attempted.class,
      operation: clip(method, MAX_METHOD_LENGTH),
      host,
      ...shownInLedger(redactor, attempted, recordsArgs),
      code: refusal.code,
      reserved: attempted.reservation,
      observed: attempted.observed,
      meter,
      needed,
      approval,
      // The detail may quote the arguments. That of `gave_up` never does, and the statement needs it.
      detail:
        recordsArgs || refusal.code === 'gave_up'
          ? textForStorage(redactor.text(refusal.detail), MAX_DETAIL_LENGTH)
          : undefined,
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

function sharedData(a: Entry['data'], b: Entry['data']): Entry['data'] {
  const shared = Object.entries(a ?? {}).filter(([name, value]) => b?.[name] === value)
  return shared.length > 0 ? Object.fromEntries(shared) : undefined
}
