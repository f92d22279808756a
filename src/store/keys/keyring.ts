import { LedgerCorrupt } from '../../ledger/chain.js'
import type { Store, Tx } from '../store.js'
import { Table } from '../table.js'

/** A row that fails its check reads as null. */
const SEALED = new Table<string | null>('sealed')

/** Keys that all nodes must share, such as the CA's. They are stored encrypted under the secret. */
export class Keyring {
  constructor(private readonly store: Store) {}

  /**
   * Returns the value of this name, and creates it if there is none. Of nodes that create it at once, the first wins.
   */
  async obtain(name: string, create: () => string | Promise<string>): Promise<string> {
    const key = SEALED.key(name)
    const stored = await this.store.view([key], (rows) => rows.get(key))
    if (stored !== undefined) return intact(name, stored)
    const candidate = await create()
    const winner = await this.store.transact([key], (tx) => {
      const found = tx.get(key)
      if (found !== undefined) return found
      tx.put(key, candidate)
      return candidate
    })
    return intact(name, winner)
  }

  /** Replaces a value on every node. `record` runs in the same step, to write the ledger's entry. */
  async replace(name: string, value: string, record: (tx: Tx) => void): Promise<void> {
    const key = SEALED.key(name)
    const step = (tx: Tx): void => {
      tx.put(key, value)
      tx.publish(key)
      record(tx)
    }
    await this.store.transact([key], step, { allowOnLowDisk: true })
  }

  /** The value of this name, if it has one. It comes from memory until a change is published. */
  async peek(name: string): Promise<string | undefined> {
    return intact(name, await this.store.peek(SEALED.key(name)))
  }

  /** Changes a value in one step, so that no other node's change is lost. */
  async update(name: string, change: (value: string | undefined) => string): Promise<void> {
    const key = SEALED.key(name)
    const before = await this.store.transact([key], (tx) => {
      const stored = tx.get(key)
      if (stored === null) return stored
      tx.put(key, change(stored))
      tx.publish(key)
      return stored
    })
    intact(name, before)
  }

  watch(name: string, replaced: () => void): void {
    this.store.watch((key) => SEALED.idOf(key) === name && replaced())
  }
}

function intact<V>(name: string, value: V | null): V {
  if (value === null) throw new LedgerCorrupt(`the row ${SEALED.key(name)} is not as it was written`)
  return value
}
