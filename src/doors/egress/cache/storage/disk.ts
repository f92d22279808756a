import { mkdir, readdir, readFile, rm, stat, statfs, utimes, writeFile } from 'node:fs/promises'
import { join } from 'node:path'
import { LRUCache } from 'lru-cache'
import { SerialQueue } from '../../../../async/serial-queue.js'
import { type CacheStorage, type CacheStorageOptions, footprint, type ListedItem, type StorageItem } from './storage.js'

/** The disk space that the cache leaves free. The ledger shares the disk, and draws stop when it is nearly full. */
const MIN_FREE_BYTES = 256 * 2 ** 20
/** File systems allow names of 255 bytes. */
const MAX_NAME_LENGTH = 250
/** How many files the scan at start-up examines at once. The value is a round guess. */
const SCAN_BATCH_FILES = 64
/** The shortest pause between sweeps for expired files. A timer for each file would take more memory than the index. */
const SWEEP_MS = 1000
/** The pause grows by a millisecond for this many files, so that a large index is swept less often. */
const FILES_PER_SWEEP_MS = 20
/** Larger files are read one at a time, so that a burst of reads cannot fill the memory. The value is a round guess. */
const MAX_PARALLEL_READ_BYTES = 256 * 2 ** 10

/**
 * One node's cache storage. Each item is a file, whose modification time is set to its expiry. A crash can leave part
 * of a file, which the reader must detect.
 */
export class DiskStorage implements CacheStorage {
  readonly shared = false
  /** An entry for every file. A file is deleted when its entry is evicted or removed. */
  private readonly index: LRUCache<string, { keepUntil: number; writtenAt: number; bytes: number }>
  private readonly largeReads = new SerialQueue()
  /** The last unfinished write or deletion of each name. A name that has one reads as absent. */
  private readonly pendingByName = new Map<string, Promise<void>>()
  /** Writes and deletions run one at a time, in order, each chained to this promise. */
  private lastOperation: Promise<void>
  /** Set until an earlier run's files are indexed, which takes seconds for a full cache. Writes wait for it. */
  private scanning: Promise<void> | undefined
  private sweeper: NodeJS.Timeout | undefined
  private closed = false

  private constructor(
    private readonly directory: string,
    private readonly options: CacheStorageOptions,
    private readonly minFreeBytes: number,
  ) {
    this.index = new LRUCache({
      maxSize: options.maxBytes,
      noDisposeOnSet: true,
      dispose: (_times, name) => this.delete(name),
    })
    this.scanning = this.scanDirectory().catch(options.onFault)
    this.lastOperation = this.scanning.then(() => {
      this.scanning = undefined
      this.sweep()
    })
  }

  static async open(
    directory: string,
    options: CacheStorageOptions,
    minFreeBytes = MIN_FREE_BYTES,
  ): Promise<DiskStorage> {
    await mkdir(directory, { recursive: true, mode: 0o700 })
    return new DiskStorage(directory, options, minFreeBytes)
  }

  get(name: string): Promise<Buffer | undefined> | undefined {
    return this.scanning === undefined ? this.read(name) : this.indexExistingFile(name).then(() => this.read(name))
  }

  async put(items: StorageItem[]): Promise<void> {
    for (const item of items) this.write(item)
    await this.lastOperation
  }

  async remove(names: string[]): Promise<void> {
    for (const name of names) {
      if (!this.index.delete(name) && this.scanning !== undefined) this.delete(name)
    }
  }

  async list(): Promise<ListedItem[]> {
    await this.scanning
    return [...this.index].map(([name, { keepUntil, writtenAt }]) => ({ name, keptForMs: keepUntil - writtenAt }))
  }

  async close(): Promise<void> {
    this.closed = true
    clearTimeout(this.sweeper)
    await this.lastOperation
  }

  private async scanDirectory(): Promise<void> {
    const names = await readdir(this.directory)
    while (names.length > 0 && !this.closed) {
      await Promise.all(names.splice(-SCAN_BATCH_FILES).map((name) => this.indexExistingFile(name)))
    }
  }

  /** Indexes a file from an earlier run, unless this run has already written or removed that name. */
  private async indexExistingFile(name: string): Promise<void> {
    const file = await stat(join(this.directory, name)).catch((error) => this.reportReadError(error))
    if (this.scanning === undefined || !file?.isFile() || this.index.has(name) || this.pendingByName.has(name)) return
    if (!this.addToIndex(name, file.size, file.mtimeMs, file.ctimeMs)) this.delete(name)
  }

  private sweep(): void {
    if (this.closed) return
    const now = Date.now()
    this.index.rforEach(({ keepUntil }, name) => keepUntil <= now && this.index.delete(name))
    this.sweeper = setTimeout(() => this.sweep(), SWEEP_MS + this.index.size / FILES_PER_SWEEP_MS).unref()
  }

  /** Returns false if the item has expired, or is larger than the whole storage. */
  private addToIndex(name: string, bytes: number, keepUntil: number, writtenAt: number): boolean {
    if (keepUntil <= Date.now()) return false
    return this.index.set(name, { keepUntil, writtenAt, bytes }, { size: footprint(bytes) }).has(name)
  }

  private read(name: string): Promise<Buffer | undefined> | undefined {
    const file = this.index.get(name)
    if (file === undefined || this.pendingByName.has(name)) return undefined
    const path = join(this.directory, name)
    const reading = file.bytes > MAX_PARALLEL_READ_BYTES ? this.largeReads.run(() => readFile(path)) : readFile(path)
    return reading.catch((error) => {
      this.index.delete(name)
      return this.reportReadError(error)
    })
  }

  /** A file may be evicted while it is being read, so one that is missing is no fault. */
  private reportReadError(error: NodeJS.ErrnoException): undefined {
    if (error.code !== 'ENOENT') this.options.onFault(error)
  }

  private write({ name, bytes, keepUntil, immutable }: StorageItem): void {
    const keptUntil = immutable ? this.index.get(name)?.keepUntil : undefined
    if (keptUntil !== undefined && keptUntil >= keepUntil) return
    if (name.length > MAX_NAME_LENGTH || !this.addToIndex(name, bytes.length, keepUntil, Date.now())) return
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
    if (name.length <= MAX_NAME_LENGTH) this.enqueue(name, (path) => rm(path, { force: true }))
  }

  private async hasRoom(bytes: number): Promise<boolean> {
    const { bavail, bsize } = await statfs(this.directory)
    return bavail * bsize - bytes >= this.minFreeBytes
  }

  private enqueue(name: string, work: (path: string) => Promise<void>): void {
    if (this.closed) return
    const done = this.lastOperation
      .then(() => work(join(this.directory, name)))
      .catch(this.options.onFault)
      .finally(() => {
        if (this.pendingByName.get(name) === done) this.pendingByName.delete(name)
      })
    this.pendingByName.set(name, done)
    this.lastOperation = done
  }
}
