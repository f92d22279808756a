import type { Logger } from 'pino'
import { type Head, LedgerCorrupt, type LedgerKeys } from '../../ledger/chain.js'
import type { StoreReader } from '../reader.js'
import { decrypt, encrypt } from './cipher.js'
import { fromFormat1, protect, protectionOf, unprotect } from './protection.js'
import { type DerivedKeys, deriveKeys } from './secret.js'

/** The row of the `KeyRecord`. It is sealed under the store's secret, and so also tells that secret from any other. */
export const KEY_RECORD = 'sealed/canary'
/** The name that the record's encryption is bound to. */
const RECORD_NAME = 'canary'
/** A row that fails its check may be read by every request, so such rows are logged no more often than this. */
const LOG_FORGED_MS = 1000

/** What the store says of its secrets. Each `id` is that of a secret's `DerivedKeys`. */
export interface KeyRecord {
  /** It rises with every change. It is 0 in store format 1, whose rows have no MACs. */
  revision: number
  /** Earlier secrets. Each one's ledger key is good only for the entries up to its `heads`. */
  retired: { id: string; ledger: string; heads: Head[] }[]
  /** The secret that a rotation is about to switch to, if every node has it. */
  proposed?: string
  /** The secret that a rotation has switched from. Rows may be under either until the rotation has finished. */
  outgoing?: string
}

const FORMAT_1: KeyRecord = { revision: 0, retired: [] }

export class WrongSecret extends Error {}

/**
 * The keys of one store, in memory. It holds the secrets that this process was given, and follows the store's record of
 * which one is in use. No secret ever travels through the store, so an old one does not lead to a new one.
 */
export class Keychain implements LedgerKeys {
  record = FORMAT_1
  /** The text of the record's row. It is undefined until that is read, and for a store that has none yet. */
  stored: string | undefined
  /** The keys of each secret that is given or still in use, and is not retired, by id. */
  private readonly held = new Map<string, DerivedKeys>()
  private inUse: DerivedKeys | undefined
  private readonly watchers = new Set<() => void>()
  private loggedAt = -Infinity

  /** `readSecrets` gives the secrets that the config and its files hold now. A new store takes the first. */
  constructor(
    private readonly readSecrets: () => string[],
    private readonly log?: Logger,
  ) {}

  /** The keys with which everything is written. */
  get current(): DerivedKeys {
    if (this.inUse === undefined) throw new Error("the store's keys have not been loaded")
    return this.inUse
  }

  get all(): DerivedKeys[] {
    return [...this.held.values()]
  }

  /** Whether the store is of format 1 as far as its rows go. */
  get isFormat1(): boolean {
    return this.stored !== undefined && this.record.revision === 0
  }

  /** Reads the secrets again, and gives the keys of those that are not retired. */
  refresh(): DerivedKeys[] {
    const given = this.readSecrets().map(deriveKeys)
    const usable = given.filter(({ id }) => !this.record.retired.some((retired) => retired.id === id))
    const needed = [this.inUse?.id, this.record.proposed, this.record.outgoing, ...usable.map(({ id }) => id)]
    for (const id of this.held.keys()) if (!needed.includes(id)) this.held.delete(id)
    for (const keys of usable) this.held.set(keys.id, keys)
    return usable
  }

  /** A keychain with the same secrets that has read no record yet, for a snapshot of the store. */
  fork(): Keychain {
    const secrets = this.all.map(({ secret }) => secret)
    return new Keychain(() => [...secrets, ...this.refresh().map(({ secret }) => secret)])
  }

  /** Reads the store's record. Throws `WrongSecret` if no secret at hand opens it. */
  async load(reader: StoreReader): Promise<void> {
    let stored = await reader.stored(KEY_RECORD)
    // The record is written before the first entry, which another node may have done since.
    if (stored === undefined && (await reader.heads()).length > 0) {
      stored = await reader.stored(KEY_RECORD)
      if (stored === undefined) throw new LedgerCorrupt(`the row ${KEY_RECORD} is missing`)
    }
    if (stored === undefined) this.inUse ??= this.refresh()[0]
    else this.follow(stored)
  }

  /** Takes on the record in a row's text, unless it is older than the one in force. Throws `WrongSecret`. */
  follow(stored: string): void {
    if (stored === this.stored) return
    this.refresh()
    for (const keys of this.held.values()) {
      const text = decrypt(keys.seal, RECORD_NAME, stored.slice(1, -1))
      if (text === undefined) continue
      const record: KeyRecord = text === '' ? FORMAT_1 : JSON.parse(text)
      if (record.revision < this.record.revision) return
      if (record.outgoing !== undefined && !this.held.has(record.outgoing)) throw new WrongSecret(UNFINISHED)
      Object.assign(this, { record, stored, inUse: keys })
      for (const { id } of record.retired) this.held.delete(id)
      for (const changed of this.watchers) changed()
      return
    }
    throw new WrongSecret(WRONG_SECRET)
  }

  /** Calls back after each change of the record. */
  watch(changed: () => void): void {
    this.watchers.add(changed)
  }

  /** Gives the text of the row for a record. Storing it makes `keys` the ones in use. */
  sealRecord(record: KeyRecord, keys = this.current): string {
    return `"${encrypt(keys.seal, RECORD_NAME, JSON.stringify(record))}"`
  }

  vouchingFor(heads: readonly Pick<Head, 'chain' | 'seq'>[]): Buffer[] {
    const covers = (ends: Head[]): boolean =>
      heads.every(({ chain, seq }) => ends.some((end) => end.chain === chain && end.seq >= seq))
    const retired = this.record.retired.filter((secret) => covers(secret.heads))
    return [...retired.map(({ ledger }) => Buffer.from(ledger, 'base64')), ...this.all.map(({ ledger }) => ledger)]
  }

  /** Gives the text to store for a row's JSON. */
  protect(key: string, json: string): string {
    const protection = protectionOf(key)
    return protection === undefined ? json : protect(this.current, protection, key, json)
  }

  /** Gives the JSON in a row's stored text, or undefined if the row fails its check. */
  unprotect(key: string, stored: string): string | undefined {
    const protection = protectionOf(key)
    if (protection === undefined) return stored
    for (const keys of this.held.values()) {
      const json = unprotect(keys, protection, key, stored)
      if (json !== undefined) return json
    }
    return this.isFormat1 ? fromFormat1(this.current, protection, key, stored) : undefined
  }

  /** Gives the value in a row's stored text. A row that fails its check is logged, and its content is never used. */
  read(key: string, stored: string | undefined): unknown {
    if (stored === undefined) return undefined
    const json = this.unprotect(key, stored)
    if (json !== undefined) return JSON.parse(json)
    if (performance.now() > this.loggedAt + LOG_FORGED_MS) {
      this.loggedAt = performance.now()
      this.log?.error({ row: key }, 'a row of the store is not as it was written, so it is not acted on')
    }
    return protectionOf(key)?.inPlaceOfForged?.(key.slice(key.indexOf('/') + 1))
  }
}

const WRONG_SECRET =
  'The secret is not the one that this store was made with, or was last rotated to. Every node needs the same `secret`.'
const UNFINISHED =
  'A rotation of the secret has not finished, so the store needs both secrets. ' +
  'Give the old one as `secret` and the new one as `next_secret`, and run `metegate secret rotate` again.'
