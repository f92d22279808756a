// Lets the nodes of one store see each other's config, and ask each other to reload. Each node writes a row of its own.
import { createHmac, randomBytes, randomUUID } from 'node:crypto'
import { hostname } from 'node:os'
import { z } from 'zod'
import { SerialQueue } from '../async/serial-queue.js'
import { Waiters } from '../async/waiters.js'
import { policyOf } from '../config/policy.js'
import type { Services } from '../gate/services.js'
import { isoDateOf } from '../grants/dates.js'
import { Refusal } from '../grants/refusal.js'
import { logFault } from '../store/faults.js'
import type { Tx } from '../store/store.js'
import { Table } from '../store/table.js'

/** A node reports once in each lease, and counts as gone when it has missed this many reports. */
const MISSED_REPORTS = 3
/** How long a reload waits for the other nodes. The largest config takes several seconds to read on a busy machine. */
const RELOAD_TIMEOUT_MS = 30_000
/** How often a reload that waits looks for nodes that have gone. An answer wakes it at once. */
const POLL_MS = 1000
/** An error can have a line for each of thousands of mistakes, and the first few are enough to act on. */
const MAX_PROBLEM_LENGTH = 2000

export const nodeSchema = z.object({
  id: z.string(),
  host: z.string(),
  pid: z.number(),
  admin: z.string().describe('The admin port, as its own machine reaches it'),
  file: z.string(),
  config: z.string().describe('The SHA-256 of the file in force'),
  policy: z.string().describe('A digest of the settings that all nodes must share, with variables filled in'),
  loaded_at: z.string(),
  problem: z.string().optional().describe('Why its last reload failed'),
})
export type FleetNode = z.output<typeof nodeSchema>

interface NodeRow extends FleetNode {
  /** The number of the last request to reload that the node has dealt with. */
  answered: number
  expires_at: number
}

const NODES = new Table<NodeRow>('node')
/** The latest request that all nodes reload. */
const RELOAD_REQUEST = new Table<{ number: number; by: string }>('reload').key('all')

/** Puts this node's config file in force, or says why it could not. */
export type Reload = (by: string) => Promise<Refusal | undefined>

/** This node as a member of the fleet. On SQLite it is the only member, and writes nothing. */
export class Fleet {
  readonly own: FleetNode
  private readonly isShared: boolean
  /** Reloads and reports run one at a time, so that an older report cannot overwrite a newer one. */
  private readonly queue = new SerialQueue()
  private readonly waiters = new Waiters()
  private answered = 0
  /** The ids and policies of the nodes that differed when that was last logged. */
  private loggedDifference = ''
  private timer: NodeJS.Timeout | undefined

  private constructor(
    private readonly services: Services,
    private readonly reloadFile: Reload,
    /** The policy holds credentials, so its digest is keyed. Otherwise it would let a reader test guesses of them. */
    private readonly digestKey: string,
  ) {
    const { file, store } = services.config.value
    this.isShared = store !== undefined
    this.own = { id: randomUUID(), host: hostname(), pid: process.pid, admin: '', file, ...this.configInForce() }
    services.config.watch(() => Object.assign(this.own, this.configInForce()))
  }

  static async open(services: Services, reloadFile: Reload): Promise<Fleet> {
    const digestKey = await services.keyring.obtain('policy', () => randomBytes(32).toString('base64'))
    return new Fleet(services, reloadFile, digestKey)
  }

  /** Shows this node to the others, and starts to answer their requests. */
  async join(adminUrl: string): Promise<void> {
    const { store, config } = this.services
    this.own.admin = adminUrl
    if (!this.isShared) return
    this.answered = (await store.reader.row(RELOAD_REQUEST))?.number ?? 0
    store.watch((key) => {
      if (key === RELOAD_REQUEST) this.keepUp()
      else if (NODES.idOf(key) !== undefined) this.waiters.wakeAll(RELOAD_REQUEST)
    })
    // The timer also finds a request whose announcement was lost with a connection.
    this.timer = setInterval(() => this.keepUp(), config.value.lease).unref()
    await this.keepUp()
  }

  async leave(): Promise<void> {
    if (this.timer === undefined) return
    clearInterval(this.timer)
    this.timer = undefined
    const { store, log } = this.services
    const key = NODES.key(this.own.id)
    // Without the database the row simply expires.
    if (!store.healthy) return
    await this.queue
      .run(() => store.transact([key], (tx) => tx.delete(key)))
      .catch((error) => logFault(log, error, 'the other nodes were not told that this one stops'))
  }

  /** Lists the live nodes, with this one first. */
  async nodes(): Promise<FleetNode[]> {
    return [this.own, ...(await this.others()).map(withoutBookkeeping)]
  }

  /** Reloads this node alone, and returns the refusal if its file was not accepted. */
  reload(by: string): Promise<Refusal | undefined> {
    return this.queue.run(async () => {
      const refusal = await this.reloadNow(by)
      await this.report()
      return refusal
    })
  }

  /** Reloads this node and then, if its file was accepted, all the others. Returns each node as it is afterwards. */
  async reloadAll(by: string): Promise<FleetNode[] | Refusal> {
    const asked = await this.queue.run(async () => (await this.reloadNow(by)) ?? this.askOthers(by))
    if (asked instanceof Refusal) return asked
    const deadline = performance.now() + RELOAD_TIMEOUT_MS
    let others = await this.others()
    while (others.some(({ answered }) => answered < asked) && performance.now() < deadline) {
      await this.waiters.sleep(RELOAD_REQUEST, POLL_MS)
      others = await this.others()
    }
    const problem = `It did not answer within ${RELOAD_TIMEOUT_MS / 1000} seconds.`
    const outcomes = others.map((node) => withoutBookkeeping(node.answered < asked ? { ...node, problem } : node))
    this.logDifference(outcomes)
    return [this.own, ...outcomes]
  }

  /** Publishes a request to reload, and returns its number. */
  private async askOthers(by: string): Promise<number> {
    if (!this.isShared) return 0
    this.answered = await this.services.store.transact([RELOAD_REQUEST], (tx) => {
      const number = (tx.get(RELOAD_REQUEST)?.number ?? 0) + 1
      tx.put(RELOAD_REQUEST, { number, by })
      tx.publish(RELOAD_REQUEST)
      return number
    })
    await this.report()
    return this.answered
  }

  private async reloadNow(by: string): Promise<Refusal | undefined> {
    const refusal = await this.reloadFile(by)
    this.own.problem = refusal?.detail.slice(0, MAX_PROBLEM_LENGTH)
    const { config, policy } = this.own
    if (refusal === undefined) this.services.log.info({ config, policy }, 'this config is in force')
    return refusal
  }

  /** Answers a request to reload if there is a new one, reports, and compares this node with the others. */
  private async keepUp(): Promise<void> {
    const { store, log } = this.services
    if (!store.healthy) return
    const work = async (): Promise<void> => {
      if (this.timer === undefined) return
      const request = await store.reader.row(RELOAD_REQUEST)
      const isAsked = request !== undefined && request.number > this.answered
      if (isAsked) await this.reloadNow(request.by)
      this.answered = request?.number ?? 0
      await this.report(isAsked)
      // Straight after a reload the others are still busy with theirs, so a difference would mean nothing yet.
      const others = await this.others()
      if (others.every(({ answered }) => answered >= this.answered)) this.logDifference(others)
    }
    await this.queue.run(work).catch((error) => logFault(log, error, 'this node did not report to the others'))
  }

  private async report(announce = false): Promise<void> {
    if (this.timer === undefined) return
    const { store, config, log } = this.services
    const key = NODES.key(this.own.id)
    const step = (tx: Tx): void => {
      const expires_at = tx.now + MISSED_REPORTS * config.value.lease
      tx.put(key, { ...this.own, answered: this.answered, expires_at }, expires_at)
      if (announce) tx.publish(key)
    }
    await store.transact([key], step).catch((error) => logFault(log, error, 'this node did not report to the others'))
  }

  private async others(): Promise<NodeRow[]> {
    const { store } = this.services
    const others: NodeRow[] = []
    if (!this.isShared) return others
    for await (const [id, node] of store.reader.rows(NODES)) {
      if (id !== this.own.id && node.expires_at > store.now()) others.push(node)
    }
    return others
  }

  private logDifference(others: FleetNode[]): void {
    const { config, policy } = this.own
    const differing = others.filter((node) => node.policy !== policy)
    const difference = differing.map((node) => `${policy} ${node.id} ${node.policy}`).join()
    if (difference === this.loggedDifference) return
    this.loggedDifference = difference
    const { log } = this.services
    const nodes = differing.map((node) => ({
      host: node.host,
      pid: node.pid,
      config: node.config,
      policy: node.policy,
    }))
    if (nodes.length === 0) log.info({ config, policy }, 'all nodes have the same config again')
    else log.warn({ config, policy, nodes }, "other nodes' config differs from this one's; run `metegate status`")
  }

  private configInForce(): Pick<FleetNode, 'config' | 'policy' | 'loaded_at'> {
    const { config, store } = this.services
    return {
      config: config.value.hash,
      policy: createHmac('sha256', this.digestKey).update(policyOf(config.value)).digest('hex'),
      loaded_at: isoDateOf(store.now(), store.corrections),
    }
  }
}

function withoutBookkeeping({ answered: _answered, expires_at: _expiresAt, ...node }: NodeRow): FleetNode {
  return node
}
