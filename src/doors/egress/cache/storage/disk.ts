import { mkdir, readdir, readFile, rm, stat, statfs, utimes, writeFile } from 'node:fs/promises'
import { join } from 'node:path'
import { LRUCache } from 'lru-cache'
import {
  type CacheStorage,
  type CacheStorageOptions,
  footprint,
  type Listed,
  type StorageItem,
  WriteQueue,
} from './storage.js'

/** The ledger shares the disk, and the gateway stops drawing when that is nearly full. A cache must not bring it there. */
const SPARED_BYTES = 256 * 2 ** 20
/** File systems take 255 bytes. */
const LONGEST_NAME = 250
const ADOPTED_AT_A_TIME = 64
/** One sweep for all: a timer for each file would take more memory than the whole index. */
const SWEEP_MS = 1000
const SWEPT_PER_MS = 20

/**
 * One node's shelf: a file an item, whose modification time is the time to delete it. A crash can leave part of a file,
 * which its reader will notice.
 */
export class DiskStorage implements CacheStorage {
  readonly shared = false
  /** Every file. A file that leaves this index is deleted. */
  private readonly index: LRUCache<string, { keepUntil: number; writtenAt: number }>
  private readonly backlog = new WriteQueue()
  /** File work runs in order, and a name with work outstanding reads as absent. */
  private readonly outstanding = new Map<string, Promise<void>>()
  private queue: Promise<void>
  /** Until an earlier run's files are in the index, which takes seconds for a full cache. All file work waits for it. */
  private adopting: Promise<void> | undefined
  private sweeper: NodeJS.Timeout | undefined
  private closed = false

  private constructor(
    private readonly directory: string,
    private readonly options: CacheStorageOptions,
    private readonly sparedBytes: number,
  ) {
    this.index = new LRUCache({
      maxSize: options.maxBytes,
      noDisposeOnSet: true,
      dispose: (_times, name) => this.delete(name),
    })
    this.adopting = this.adoptAll().catch(options.onFault)
    this.queue = this.adopting.then(() => {
      this.adopting = undefined
      this.sweep()
    })
  }

  static async open(directory: string, options: CacheStorageOptions, sparedBytes = SPARED_BYTES): Promise<DiskStorage> {
    await mkdir(directory, { recursive: true, mode: 0o700 })
    return new DiskStorage(directory, options, sparedBytes)
  }

  get(name: string): Promise<Buffer | undefined> | undefined {
    return this.adopting === undefined ? this.read(name) : this.adopt(name).then(() => this.read(name))
  }

  async put(items: StorageItem[]): Promise<void> {
    // No other node waits for these, so nobody waits for the disk.
    void this.backlog.admit(items, () => {
      for (const item of items) this.write(item)
      return this.queue
    })
  }

  async remove(names: string[]): Promise<void> {
    for (const name of names) {
      if (!this.index.delete(name) && this.adopting !== undefined) this.delete(name)
    }
  }

  async list(): Promise<Listed[]> {
    await this.adopting
    return [...this.index].map(([name, { keepUntil, writtenAt }]) => ({ name, keptForMs: keepUntil - writtenAt }))
  }

  async close(): Promise<void> {
    this.closed = true
    clearTimeout(this.sweeper)
    await this.queue
  }

  private async adoptAll(): Promise<void> {
    const names = await readdir(this.directory)
    while (names.length > 0 && !this.closed) {
      await Promise.all(names.splice(-ADOPTED_AT_A_TIME).map((name) => this.adopt(name)))
    }
  }

  /** What this run has written or removed under the name is newer, and stands. */
  private async adopt(name: string): Promise<void> {
    const file = await stat(join(this.directory, name)).catch((error) => this.unreadable(error))
    if (this.adopting === undefined || !file?.isFile() || this.index.has(name) || this.outstanding.has(name)) return
    if (!this.enter(name, file.size, file.mtimeMs, file.ctimeMs)) this.delete(name)
  }

  private sweep(): void {
    if (this.closed) return
    const now = Date.now()
    this.index.rforEach(({ keepUntil }, name) => keepUntil <= now && this.index.delete(name))
    this.sweeper = setTimeout(() => this.sweep(), SWEEP_MS + this.index.size / SWEPT_PER_MS).unref()
  }

  /** False when the item is past its time or larger than the whole shelf. */
  private enter(name: string, bytes: number, keepUntil: number, writtenAt: number): boolean {
    if (keepUntil <= Date.now()) return false
    return this.index.set(name, { keepUntil, writtenAt }, { size: footprint(bytes) }).has(name)
  }

  private read(name: string): Promise<Buffer | undefined> | undefined {
    if (this.index.get(name) === undefined || this.outstanding.has(name)) return undefined
    return readFile(join(this.directory, name)).catch((error) => {
      this.index.delete(name)
      return this.unreadable(error)
    })
  }

  /** A file may be evicted while it is being read, so one that is missing is no fault. */
  private unreadable(error: NodeJS.ErrnoException): undefined {
    if (error.code !== 'ENOENT') this.options.onFault(error)
  }

  private write({ name, bytes, keepUntil, immutable }: StorageItem): void {
    const keptUntil = immutable ? this.index.get(name)?.keepUntil : undefined
    if (keptUntil !== undefined && keptUntil >= keepUntil) return
    if (name.length > LONGEST_NAME || !this.enter(name, bytes.length, keepUntil, Date.now())) return
    this.enqueue(name, async (path) => {
      if (!this.index.has(name)) return
      if (keptUntil === undefined) {
        if (!(await this.hasRoom(bytes.length))) return void this.index.delete(name)
        await writeFile(path, bytes, { mode: 0o600 })
      }
      await utimes(path, new Date(), new Date(keepUntil))
    })
  }

  private delete(name: string): void {
    if (name.length <= LONGEST_NAME) this.enqueue(name, (path) => rm(path, { force: true }))
  }

  private async hasRoom(bytes: number): Promise<boolean> {
    const { bavail, bsize } = await statfs(this.directory)
    return bavail * bsize - bytes >= this.sparedBytes
  }

  private enqueue(name: string, work: (path: string) => Promise<void>): void {
    if (this.closed) return
    const done = this.queue
      .then(() => work(join(this.directory, name)))
      .catch(this.options.onFault)
      .finally(() => {
        if (this.outstanding.get(name) === done) this.outstanding.delete(name)
      })
    this.outstanding.set(name, done)
    this.queue = done
  }
}
