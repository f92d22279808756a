import { createCipheriv, createDecipheriv, randomBytes } from 'node:crypto'
import type { StoreReader } from '../reader.js'
import type { Store, Tx } from '../store.js'
import { Table } from '../table.js'

const SEALED = new Table<string>('sealed')
/** A value that is there only to tell the store's secret from any other. */
const CANARY = 'canary'

/** Keys that all nodes must share, such as the CA's. They are stored encrypted under the secret. */
export class Keyring {
  constructor(
    private readonly store: Store,
    private readonly key: Buffer,
  ) {}

  /** Binds a new store to this secret. Throws if the store has another, so that nothing is written under the wrong one. */
  async bindSecret(): Promise<void> {
    await this.obtain(CANARY, () => '')
  }

  /**
   * Returns the value of this name, and creates it if there is none. Of nodes that create it at once, the first wins.
   */
  async obtain(name: string, create: () => string | Promise<string>): Promise<string> {
    const key = SEALED.key(name)
    const stored = await this.store.view([key], (rows) => rows.get(key))
    if (stored !== undefined) return unseal(this.key, name, stored)
    const candidate = seal(this.key, name, await create())
    const winner = await this.store.transact([key], (tx) => {
      if (tx.get(key) === undefined) tx.put(key, candidate)
      return tx.get(key) ?? candidate
    })
    return unseal(this.key, name, winner)
  }

  /** Replaces a value on every node. `record` runs in the same step, to write the ledger's entry. */
  async replace(name: string, value: string, record: (tx: Tx) => void): Promise<void> {
    const key = SEALED.key(name)
    const step = (tx: Tx): void => {
      tx.put(key, seal(this.key, name, value))
      tx.publish(key)
      record(tx)
    }
    await this.store.transact([key], step, { allowOnLowDisk: true })
  }

  /** The value of this name, if it has one. It comes from memory until a change is published. */
  async peek(name: string): Promise<string | undefined> {
    const stored = await this.store.peek(SEALED.key(name))
    return stored && unseal(this.key, name, stored)
  }

  /** Changes a value in one step, so that no other node's change is lost. */
  async update(name: string, change: (value: string | undefined) => string): Promise<void> {
    const key = SEALED.key(name)
    await this.store.transact([key], (tx) => {
      const stored = tx.get(key)
      tx.put(key, seal(this.key, name, change(stored && unseal(this.key, name, stored))))
      tx.publish(key)
    })
  }

  watch(name: string, replaced: () => void): void {
    this.store.watch((key) => SEALED.idOf(key) === name && replaced())
  }
}

export class WrongSecret extends Error {}

/** Throws `WrongSecret` if the store was made with another secret. */
export async function checkSecret(reader: StoreReader, key: Buffer): Promise<void> {
  const canary = await reader.row(SEALED.key(CANARY))
  if (canary !== undefined) unseal(key, CANARY, canary)
}

/**
 * Encrypts with AES-256-GCM, bound to `name`. The result is a 12-byte nonce, a 16-byte tag and the ciphertext, in
 * base64.
 */
function seal(key: Buffer, name: string, text: string): string {
  const nonce = randomBytes(12)
  const cipher = createCipheriv('aes-256-gcm', key, nonce).setAAD(Buffer.from(name))
  const body = Buffer.concat([cipher.update(text), cipher.final()])
  return Buffer.concat([nonce, cipher.getAuthTag(), body]).toString('base64')
}

function unseal(key: Buffer, name: string, sealed: string): string {
  const bytes = Buffer.from(sealed, 'base64')
  const decipher = createDecipheriv('aes-256-gcm', key, bytes.subarray(0, 12))
  decipher.setAAD(Buffer.from(name)).setAuthTag(bytes.subarray(12, 28))
  try {
    return Buffer.concat([decipher.update(bytes.subarray(28)), decipher.final()]).toString()
  } catch {
    throw new WrongSecret(
      'The secret is not the one that this store was made with. Every node needs the same `secret`.',
    )
  }
}
