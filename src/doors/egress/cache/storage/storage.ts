/** Named bytes that outlive the process. Nothing is synced, anything may be missing, and no method rejects. */
export interface CacheStorage {
  /** Whether other nodes read and write it too. */
  readonly shared: boolean
  /** Answers at once when it knows that the name is absent. */
  get(name: string): Promise<Buffer | undefined> | undefined
  /** Resolves when other nodes can read the items. */
  put(items: StorageItem[]): Promise<void>
  /** Resolves when other nodes have been told. */
  remove(names: string[]): Promise<void>
  list(): Promise<Listed[]>
  close(): Promise<void>
}

export interface Listed {
  name: string
  /** From when it was last written until it goes. */
  keptForMs: number
}

export interface StorageItem {
  name: string
  bytes: Buffer
  keepUntil: number
  /** The name is a hash of the bytes, so a copy that is already there need only be kept longer. */
  immutable: boolean
}

export interface CacheStorageOptions {
  maxBytes: number
  onFault(error: unknown): void
  /** Another node removed this name; undefined when we may have missed some. */
  onRemoved(name: string | undefined): void
}

/** Writes that wait for a shelf. When it falls this far behind, new ones are dropped: they are only copies. */
export class WriteQueue {
  static readonly MAX_BYTES = 32 * 2 ** 20
  private bytes = 0

  /** Runs `write` if there is room for the items. */
  async admit(items: StorageItem[], write: () => Promise<void>): Promise<void> {
    const bytes = items.reduce((sum, item) => sum + footprint(item.bytes.length), 0)
    if (this.bytes + bytes > WriteQueue.MAX_BYTES) return
    this.bytes += bytes
    await write().finally(() => {
      this.bytes -= bytes
    })
  }
}

/** Whole blocks, as a file system spends them. This also bounds the number of items. */
export function footprint(bytes: number): number {
  return Math.max(1, Math.ceil(bytes / 4096)) * 4096
}
