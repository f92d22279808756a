/**
 * The cache's lower tier: named items that outlive the process. Nothing is synced to disk, any item may be missing, and
 * no method rejects.
 */
export interface CacheStorage {
  /** Whether other nodes read and write this storage too. */
  readonly shared: boolean
  /** Returns undefined, without a promise, if the name is already known to be absent. */
  get(name: string): Promise<Buffer | undefined> | undefined
  /** Resolves when other nodes can read the items. */
  put(items: StorageItem[]): Promise<void>
  /** Resolves when the removal has been announced to other nodes. */
  remove(names: string[]): Promise<void>
  list(): Promise<ListedItem[]>
  close(): Promise<void>
}

export interface ListedItem {
  name: string
  /** The time from the item's last write until its expiry. */
  keptForMs: number
}

export interface StorageItem {
  name: string
  bytes: Buffer
  keepUntil: number
  /** Whether the name is a hash of the bytes. A copy that is already stored then needs only a later expiry. */
  immutable: boolean
}

export interface CacheStorageOptions {
  maxBytes: number
  onFault(error: unknown): void
  /** Called when another node has removed a name, or with undefined when such announcements may have been missed. */
  onRemoved(name: string | undefined): void
}

/** This leaves room for a few of the largest bodies that are cached. */
const MAX_QUEUED_BYTES = 32 * 2 ** 20

/** Bounds the bytes that are waiting to be written. Writes past the bound are dropped, since they are only copies. */
export class WriteQueue {
  private bytes = 0

  /** Runs `write` if there is room for the items. */
  async admit(items: StorageItem[], write: () => Promise<void>): Promise<void> {
    const bytes = items.reduce((sum, item) => sum + footprint(item.bytes.length), 0)
    if (this.bytes + bytes > MAX_QUEUED_BYTES) return
    this.bytes += bytes
    await write().finally(() => {
      this.bytes -= bytes
    })
  }
}

/** An item's size in whole blocks, as a file system spends them. Counting so also bounds the number of items. */
export function footprint(bytes: number): number {
  return Math.max(1, Math.ceil(bytes / 4096)) * 4096
}
