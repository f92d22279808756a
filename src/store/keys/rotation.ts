// Rotates the store's secret while its nodes serve requests. The key record goes through three changes:
//
// 1. `proposed`: each node says in a receipt whether it has the new secret. If one has not, nothing else happens.
// 2. `outgoing`: the record is sealed under the new secret, and every commit from then on is signed with it. The rows
//    that are under the old one are written again.
// 3. `retired`: the old secret is dropped. Its ledger key stays, good only for the entries that exist by then.
//
// A rotation that is interrupted is finished by running it again.
import { hostname } from 'node:os'
import { setTimeout } from 'node:timers/promises'
import type { Logger } from 'pino'
import { z } from 'zod'
import { SerialQueue } from '../../async/serial-queue.js'
import { Refusal } from '../../grants/refusal.js'
import { logFault } from '../faults.js'
import { ARCHIVED, readBase, storedBase } from '../ledger/archive-files.js'
import type { Store } from '../store.js'
import { Table } from '../table.js'
import type { Keychain } from './keychain.js'
import { changeRecord, replacing, rewriteRows } from './rewrite.js'
import { createNextSecret, discardNextSecret, installSecret, type SecretLocation, secretFileOf } from './secret.js'

/** A node's answer to a proposal, by the node's chain. */
const RECEIPTS = new Table<{ revision: number; has_secret: boolean; node: string }>('key-receipt')
/** How often a node that lacks the new secret looks again, and the rotation reads the receipts. A round guess. */
const POLL_MS = 100
/** How long a node has to find the new secret. A changed file takes a second to be noticed. */
const FIND_SECRET_MS = 3000
/** How long a node has to answer at all. One that has died counts until its lease lapses, by default in 5 s. */
const ANSWER_MS = 30_000
/** Rows that other nodes have read but not yet checked may be under the old secret, so it outlasts them by this. */
const READS_UNDER_WAY_MS = 1000

export const rotatedSchema = z.object({
  nodes: z.number().describe('How many nodes switched'),
  rows: z.number().describe('How many rows were signed or sealed again'),
  file: z.string().optional().describe('The file that holds the new secret, unless the config does'),
})
export type Rotated = z.output<typeof rotatedSchema>

/** One node's part in rotations: it answers every proposal, and can lead one. */
export class SecretRotation {
  private readonly rotations = new SerialQueue()
  private readonly answers = new SerialQueue()
  private closed = false

  constructor(
    private readonly store: Store,
    private readonly keychain: Keychain,
    private readonly location: () => SecretLocation,
    private readonly log: Logger,
  ) {}

  start(): void {
    const answer = (): void => {
      this.answers.run(() => this.answer()).catch((error) => logFault(this.log, error, 'a rotation got no answer'))
    }
    this.keychain.watch(answer)
    answer()
    if (this.keychain.record.outgoing !== undefined) {
      this.log.warn('the old secret is good until its rotation ends; if none is running, run `metegate secret rotate`')
    }
  }

  async stop(): Promise<void> {
    await this.rotations.run(async () => undefined)
    this.closed = true
    await this.answers.run(async () => undefined)
  }

  rotate(by: string): Promise<Rotated | Refusal> {
    return this.rotations.run(async () => {
      const { store, keychain } = this
      await keychain.load(store.reader)
      // Balances that fail their check cannot be signed again, which is better found before anything has changed.
      await readBase(store.reader, keychain)
      // The last rotation may have ended just before it wrote the file.
      if (keychain.record.outgoing === undefined) await installSecret(this.location(), keychain.current.secret)
      const refusal = keychain.record.outgoing === undefined ? await this.switchSecret() : undefined
      return refusal ?? this.retireOutgoing(by)
    })
  }

  private async switchSecret(): Promise<Refusal | undefined> {
    const { store, keychain } = this
    const { current } = keychain
    const findNext = () => keychain.refresh().find(({ id }) => id !== current.id)
    const created = findNext() === undefined ? await createNextSecret(this.location()) : false
    if (created instanceof Refusal) return created
    const next = findNext()
    if (next === undefined) return new Refusal('conflict', 'The new secret has been used before. Give another.')
    if (!(await changeRecord(store, keychain, { proposed: next.id }))) return anotherRotation()
    const { revision } = keychain.record
    const lacking = await this.nodesLackingSecret(revision)
    if (keychain.record.revision !== revision) return anotherRotation()
    if (lacking.length > 0) {
      if ((await changeRecord(store, keychain, { proposed: undefined })) && created) {
        await discardNextSecret(this.location())
      }
      const advice = 'Give every node the same `next_secret`, reload or restart it, and try again.'
      return new Refusal('conflict', `Nothing was changed, since ${lacking.join(', and ')}. ${advice}`)
    }
    const switched = await changeRecord(store, keychain, { proposed: undefined, outgoing: current.id }, next)
    return switched ? undefined : anotherRotation()
  }

  private async retireOutgoing(by: string): Promise<Rotated | Refusal> {
    const { store, keychain } = this
    const { revision, retired, outgoing } = keychain.record
    const old = keychain.all.find(({ id }) => id === outgoing)
    if (old === undefined) return anotherRotation()
    await store.awaitCommits()
    let rows = 0
    for (let found = -1; found !== 0; rows += found) found = await rewriteRows(store, keychain)
    await this.signArchiveAgain()
    const nodes = Math.max(1, (await this.leasedChains()).length)
    if (nodes > 1) await setTimeout(READS_UNDER_WAY_MS)
    const ended = { id: old.id, ledger: old.ledger.toString('base64'), heads: await store.reader.heads() }
    if (keychain.record.revision !== revision) return anotherRotation()
    if (!(await changeRecord(store, keychain, { outgoing: undefined, retired: [...retired, ended] }))) {
      return anotherRotation()
    }
    await store.transact([], (tx) => tx.record({ event: 'note', action: 'secret_rotated', by }))
    await installSecret(this.location(), keychain.current.secret)
    this.log.info({ by, nodes, rows }, 'the secret was rotated')
    return { nodes, rows, file: secretFileOf(this.location()) }
  }

  /** An archive that replaces the balances meanwhile signs them with the new secret too. */
  private async signArchiveAgain(): Promise<void> {
    const { base, stored } = await readBase(this.store.reader, this.keychain)
    if (stored !== undefined) await this.store.amend([replacing(ARCHIVED, stored, storedBase(this.keychain, base))])
  }

  /** Waits for the receipts of a proposal, and describes the nodes that cannot switch. */
  private async nodesLackingSecret(revision: number): Promise<string[]> {
    const startedAt = performance.now()
    for (;;) {
      const [lacking, silent]: [string[], string[]] = [[], []]
      for (const chain of await this.leasedChains()) {
        const receipt = await this.store.reader.row(RECEIPTS.key(String(chain)))
        if (receipt?.revision !== revision) silent.push(`the node of chain ${chain} did not answer`)
        else if (!receipt.has_secret) lacking.push(`the node ${receipt.node} does not have the new secret`)
      }
      const isLate = performance.now() - startedAt > (lacking.length > 0 ? FIND_SECRET_MS : ANSWER_MS)
      if (isLate || lacking.length + silent.length === 0) return [...lacking, ...silent]
      await setTimeout(POLL_MS)
    }
  }

  /** The chains that nodes write now. On SQLite there are no leases, and no other nodes. */
  private leasedChains(): Promise<number[]> {
    return this.store.reader.chainsLeasedAt(this.store.now())
  }

  private async answer(): Promise<void> {
    const { store, keychain } = this
    const { revision, proposed } = keychain.record
    const until = performance.now() + ANSWER_MS
    let answered: boolean | undefined
    while (proposed !== undefined && keychain.record.revision === revision && !this.closed) {
      const has_secret = keychain.refresh().some(({ id }) => id === proposed)
      if (has_secret !== answered) {
        const key = RECEIPTS.key(String(store.chain))
        const receipt = { revision, has_secret, node: `${hostname()} (process ${process.pid})` }
        await store.transact([key], (tx) => tx.put(key, receipt, tx.now + 2 * ANSWER_MS))
        answered = has_secret
      }
      if (has_secret || performance.now() > until) return
      await setTimeout(POLL_MS)
    }
  }
}

function anotherRotation(): Refusal {
  return new Refusal('conflict', 'Another rotation of the secret is under way. Wait for it to end.')
}
