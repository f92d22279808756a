/**
 * The cache's lower tier: named items that outlive the process. Nothing is synced to disk, any item may be missing, and
 * no method rejects.
 */
export interface CacheStorage {
  /** Whether other nodes read and write this storage too. */
  readonly shared: boolean
  /** Returns undefined, without a promise, if the name is already known to be absent. */
  get(name: string): Promise<Buffer | undefined> | undefined
  /** Resolves when the items are written, so that any other node can read them. */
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

/** An item's size in whole blocks, as a file system spends them. Counting so also bounds the number of items. */
export function footprint(bytes: number): number {
  return Math.max(1, Math.ceil(bytes / 4096)) * 4096
}
