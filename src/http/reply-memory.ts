const MIB = 2 ** 20

/** A message of up to this size is not counted and never waits. A connection's own buffers are as large. */
export const SMALL_BYTES = 64 * 2 ** 10
/** The most that one message counts for. It is the size of the largest that is read whole. */
const MAX_MESSAGE_BYTES = 64 * MIB
/** A message is read on only while it and the undelivered replies fit in this, which suits a heap of 512 MiB. */
const UNDELIVERED_BYTES = 96 * MIB
/** The messages that are read beside the leader share this, which lets several slow upstreams send at once. */
const FOLLOWER_BYTES = 32 * MIB
/** Messages of up to this size may go past both limits by `RESERVE_BYTES`, so that large ones do not delay them. */
const MEDIUM_BYTES = MIB
const RESERVE_BYTES = 16 * MIB
/** Notifications are copied to each client and cannot wait, so past this the client furthest behind is cut off. */
const CEILING_BYTES = 256 * MIB
/** Whoever keeps others waiting must move this many bytes in `STALL_SECONDS`, which any working link does. */
const PROGRESS_BYTES = 256 * 2 ** 10
const STALL_SECONDS = 10

/** A message that is being read from an upstream. One stream uses the same object for each of its messages in turn. */
export interface PendingMessage {
  /** Reports the message's size so far. False asks for no more to be read until `resume` is called. */
  grow(size: number, resume: () => void): boolean
  /** As `grow`, for a caller that can wait. */
  reserve(size: number): Promise<void>
  /** The message is complete, or will never be. */
  release(): void
}

/** Bytes that are in memory until a client has them. */
export interface Undelivered {
  add(bytes: number): void
  remove(bytes: number): void
  /** Reports bytes that the client has taken, which shows that it has not stalled. */
  moved(bytes: number): void
  release(): void
}

/** What a reading or an undelivered reply counts for, and how well it is moving. */
class MemoryAccount {
  bytes = 0
  stalledSeconds = 0
  private movedBytes = 0

  /** `cut` ends whatever holds the bytes. */
  constructor(readonly cut: () => void) {}

  moved(bytes: number): void {
    this.movedBytes += bytes
    if (this.movedBytes < PROGRESS_BYTES) return
    this.movedBytes = 0
    this.stalledSeconds = 0
  }
}

/**
 * Bounds the memory of the replies that a node holds whole, from their first byte read to their last byte written.
 * When it is full, upstreams are read no further until clients have caught up.
 *
 * Messages that are half read could fill it and wait for each other for ever. So the first that does not fit becomes
 * the leader, which waits only for undelivered replies. Whoever stalls while the others wait for it is cut off.
 */
export class ReplyMemory {
  private readonly undeliveredAccounts = new Set<MemoryAccount>()
  private undeliveredBytes = 0
  private readingBytes = 0
  private leader: MemoryAccount | undefined
  /** In the order in which they began to wait. */
  private readonly waiting = new Map<MemoryAccount, { size: number; resume: () => void }>()
  private isWakeDue = false
  private stallTimer: NodeJS.Timeout | undefined

  /** `cut` is called if the upstream stalls in the middle of a message while others wait for it. */
  reading(cut: () => void): PendingMessage {
    const account = new MemoryAccount(cut)
    return {
      grow: (size, resume) => this.grow(account, size, resume),
      reserve: (size) => new Promise((resolve) => this.grow(account, size, resolve) && resolve()),
      release: () => this.endReading(account),
    }
  }

  /** `cut` is called if the client stalls while others wait for it. */
  undelivered(cut: () => void): Undelivered {
    const account = new MemoryAccount(cut)
    return {
      add: (bytes) => this.add(account, bytes),
      remove: (bytes) => this.remove(account, bytes),
      moved: (bytes) => account.moved(bytes),
      release: () => this.remove(account, account.bytes),
    }
  }

  /** Counts a message as undelivered until a promise settles. */
  during<T>(promise: Promise<T>, bytes: number, cut: () => void): Promise<T> {
    if (bytes <= SMALL_BYTES) return promise
    const message = this.undelivered(cut)
    message.add(bytes)
    return promise.finally(message.release)
  }

  /** As `during`, for a wait that is the gateway's own and has its own time limit, so nobody is cut off for it. */
  pinned<T>(promise: Promise<T>, bytes: number): Promise<T> {
    if (bytes <= SMALL_BYTES) return promise
    this.undeliveredBytes += bytes
    return promise.finally(() => {
      this.undeliveredBytes -= bytes
      this.wakeSoon()
    })
  }

  /** Resolves when there is room for a reply that is made here. It must be counted within that turn of the loop. */
  async roomFor(bytes: number): Promise<void> {
    if (bytes <= SMALL_BYTES) return
    const reading = this.reading(() => undefined)
    await reading.reserve(bytes)
    setImmediate(reading.release)
  }

  private grow(account: MemoryAccount, bytes: number, resume: () => void): boolean {
    if (bytes <= SMALL_BYTES) return true
    const size = Math.min(bytes, MAX_MESSAGE_BYTES)
    if (this.admit(account, size)) return true
    this.waiting.set(account, { size, resume })
    this.stallTimer ??= setInterval(() => this.cutStalled(), 1000).unref()
    return false
  }

  private admit(account: MemoryAccount, size: number): boolean {
    if (!this.fits(account, size)) {
      this.leader ??= account
      if (!this.fits(account, size)) return false
    }
    account.moved(size - account.bytes)
    this.readingBytes += size - account.bytes
    account.bytes = size
    this.waiting.delete(account)
    return true
  }

  private fits(account: MemoryAccount, size: number): boolean {
    const reserve = size <= MEDIUM_BYTES ? RESERVE_BYTES : 0
    if (this.undeliveredBytes + size > UNDELIVERED_BYTES + reserve) return false
    if (account === this.leader) return true
    // Large messages that overtook a waiting leader could keep it waiting for ever.
    if (reserve === 0 && this.isLeaderWaiting) return false
    const otherFollowers = this.readingBytes - account.bytes - (this.leader?.bytes ?? 0)
    return otherFollowers + size <= FOLLOWER_BYTES + reserve
  }

  private get isLeaderWaiting(): boolean {
    return this.leader !== undefined && this.waiting.has(this.leader)
  }

  private endReading(account: MemoryAccount): void {
    const wasWaiting = this.waiting.delete(account)
    if (account.bytes === 0 && !wasWaiting) return
    this.readingBytes -= account.bytes
    account.bytes = 0
    account.stalledSeconds = 0
    if (this.leader === account) this.leader = undefined
    this.wakeSoon()
  }

  private add(account: MemoryAccount, bytes: number): void {
    this.undeliveredAccounts.add(account)
    account.bytes += bytes
    this.undeliveredBytes += bytes
    while (this.undeliveredBytes > CEILING_BYTES && this.undeliveredAccounts.size > 0) {
      const accounts = [...this.undeliveredAccounts]
      this.cutOff(accounts.reduce((largest, other) => (other.bytes > largest.bytes ? other : largest)))
    }
  }

  private remove(account: MemoryAccount, bytes: number): void {
    // An account that was cut off has nothing left to remove.
    const removed = Math.min(bytes, account.bytes)
    account.bytes -= removed
    this.undeliveredBytes -= removed
    if (account.bytes === 0 && this.undeliveredAccounts.delete(account)) account.stalledSeconds = 0
    this.wakeSoon()
  }

  private cutOff(account: MemoryAccount): void {
    this.remove(account, account.bytes)
    account.cut()
  }

  /** Waits a turn of the loop, by when a message that has been read is counted as undelivered. */
  private wakeSoon(): void {
    if (this.isWakeDue || this.waiting.size === 0) return
    this.isWakeDue = true
    setImmediate(() => {
      this.isWakeDue = false
      const admitted: (() => void)[] = []
      for (const [account, { size, resume }] of this.waiting) {
        if (this.admit(account, size)) admitted.push(resume)
      }
      for (const resume of admitted) resume()
    })
  }

  /** Counts ticks and not time, so that a pause of the gateway's own is held against nobody. */
  private cutStalled(): void {
    const { leader } = this
    if (this.waiting.size === 0) {
      clearInterval(this.stallTimer)
      this.stallTimer = undefined
    } else if (this.isLeaderWaiting) {
      for (const account of this.undeliveredAccounts)
        if (++account.stalledSeconds >= STALL_SECONDS) this.cutOff(account)
    } else if (leader !== undefined && ++leader.stalledSeconds >= STALL_SECONDS) {
      this.endReading(leader)
      leader.cut()
    }
  }
}
