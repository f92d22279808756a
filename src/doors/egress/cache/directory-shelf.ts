import { mkdir, readdir, readFile, rename, rm, stat, statfs, utimes, writeFile } from 'node:fs/promises'
import { join } from 'node:path'
import { LRUCache } from 'lru-cache'
import { Backlog, footprint, type Listed, type Shelf, type ShelfItem, type ShelfOptions } from './shelf.js'

/** The ledger shares the disk, and the gateway stops drawing when that is nearly full. A cache must not bring it there. */
const SPARED_BYTES = 256 * 2 ** 20
/** File systems take 255 bytes. */
const LONGEST_NAME = 250

/** One node's shelf: a file an item, whose modification time is the time to delete it. */
export class DirectoryShelf implements Shelf {
  readonly shared = false
  readonly #directory: string
  readonly #sparedBytes: number
  readonly #onFault: (error: unknown) => void
  /** Every file. A file that leaves this index is deleted. */
  readonly #index: LRUCache<string, { keepUntil: number; writtenAt: number }>
  readonly #backlog = new Backlog()
  /** File work runs in order, and a name with work outstanding reads as absent. */
  readonly #outstanding = new Map<string, Promise<void>>()
  #queue = Promise.resolve()
  #closed = false

  private constructor(directory: string, options: ShelfOptions, sparedBytes: number) {
    this.#directory = directory
    this.#sparedBytes = sparedBytes
    this.#onFault = options.onFault
    this.#index = new LRUCache({
      maxSize: options.maxBytes,
      ttl: 1,
      ttlAutopurge: true,
      noDisposeOnSet: true,
      dispose: (_times, name) => {
        if (!this.#closed) this.#enqueue(name, (path) => rm(path, { force: true }))
      },
    })
  }

  static async open(directory: string, options: ShelfOptions, sparedBytes = SPARED_BYTES): Promise<DirectoryShelf> {
    await mkdir(directory, { recursive: true, mode: 0o700 })
    const shelf = new DirectoryShelf(directory, options, sparedBytes)
    const listed = await readdir(directory, { withFileTypes: true })
    const names = listed.filter((entry) => entry.isFile()).map((entry) => entry.name)
    for (let at = 0; at < names.length; at += 256) {
      await Promise.all(names.slice(at, at + 256).map((name) => shelf.#adopt(name)))
    }
    return shelf
  }

  get(name: string): Promise<Buffer | undefined> | undefined {
    if (this.#index.get(name) === undefined || this.#outstanding.has(name)) return undefined
    return readFile(join(this.#directory, name)).catch(() => {
      this.#index.delete(name)
      return undefined
    })
  }

  async put(items: ShelfItem[]): Promise<void> {
    // No other node waits for these, so nobody waits for the disk.
    void this.#backlog.admit(items, () => {
      for (const item of items) this.#write(item)
      return this.#queue
    })
  }

  async remove(names: string[]): Promise<void> {
    for (const name of names) this.#index.delete(name)
  }

  async list(): Promise<Listed[]> {
    return [...this.#index].map(([name, { keepUntil, writtenAt }]) => ({ name, keptForMs: keepUntil - writtenAt }))
  }

  async close(): Promise<void> {
    this.#closed = true
    this.#index.clear()
    await this.#queue
  }

  async #adopt(name: string): Promise<void> {
    const path = join(this.#directory, name)
    const { size, mtimeMs, ctimeMs } = await stat(path)
    if (name.endsWith('.part') || !this.#enter(name, size, mtimeMs, ctimeMs)) await rm(path, { force: true })
  }

  /** False when the item is past its time or larger than the whole shelf. */
  #enter(name: string, bytes: number, keepUntil: number, writtenAt: number): boolean {
    const ttl = Math.ceil(keepUntil - Date.now())
    if (ttl <= 0 || this.#closed) return false
    return this.#index.set(name, { keepUntil, writtenAt }, { size: footprint(bytes), ttl }).has(name)
  }

  #write({ name, bytes, keepUntil, immutable }: ShelfItem): void {
    const keptUntil = immutable ? this.#index.get(name)?.keepUntil : undefined
    if (keptUntil !== undefined && keptUntil >= keepUntil) return
    if (name.length > LONGEST_NAME || !this.#enter(name, bytes.length, keepUntil, Date.now())) return
    this.#enqueue(name, async (path) => {
      if (keptUntil !== undefined)
        return this.#index.has(name) ? utimes(path, new Date(), new Date(keepUntil)) : undefined
      if (!(await this.#hasRoom(bytes.length))) return void this.#index.delete(name)
      await writeFile(`${path}.part`, bytes, { mode: 0o600 })
      await utimes(`${path}.part`, new Date(), new Date(keepUntil))
      await rename(`${path}.part`, path)
    })
  }

  async #hasRoom(bytes: number): Promise<boolean> {
    const { bavail, bsize } = await statfs(this.#directory)
    return bavail * bsize - bytes >= this.#sparedBytes
  }

  #enqueue(name: string, work: (path: string) => Promise<void>): void {
    const done = this.#queue
      .then(() => work(join(this.#directory, name)))
      .catch(this.#onFault)
      .finally(() => {
        if (this.#outstanding.get(name) === done) this.#outstanding.delete(name)
      })
    this.#outstanding.set(name, done)
    this.#queue = done
  }
}
