const MIB = 2 ** 20

/** A message of up to this size is not counted and never waits. A connection's own buffers are as large. */
export const SMALL_BYTES = 64 * 2 ** 10
/** The most that one message counts for. It is the size of the largest that is read whole. */
const MAX_MESSAGE_BYTES = 64 * MIB
/** Reading goes on only while the message and all undelivered replies fit in this. It suits a heap of 512 MiB. */
const UNDELIVERED_BYTES = 96 * MIB
/** The memory for messages that are read beside the leader (see `ReplyMemory`). It lets several slow upstreams send at once. */
const FOLLOWER_BYTES = 32 * MIB
/** Messages of up to this size may go past both limits by `RESERVE_BYTES`, so that large ones do not delay them. */
const MEDIUM_BYTES = MIB
const RESERVE_BYTES = 16 * MIB
/** Notifications are copied to each client and cannot wait, so past this the client furthest behind is cut off. */
const CEILING_BYTES = 256 * MIB
/** A client or an upstream that keeps others waiting must move this much in `STALL_SECONDS`, as any working link does. */
const PROGRESS_BYTES = 256 * 2 ** 10
const STALL_SECONDS = 10

/** A message that is being read from an upstream. One stream uses the same object for each of its messages in turn. */
export interface PendingMessage {
  /** Reports the message's size so far. False asks for no more to be read until `resume` is called. */
  grow(size: number, resume: () => void): boolean
  /** Like `grow`, but resolves when reading may go on. */
  reserve(size: number): Promise<void>
  /** Frees the message's memory, once it is complete or has failed. */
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

/** The bytes of one message that is being read, or of one client's undelivered replies, and how long they have stalled. */
class MemoryAccount {
  bytes = 0
  stalledSeconds = 0
  private progressBytes = 0

  /** `abort` ends whatever holds the bytes. */
  constructor(readonly abort: () => void) {}

  noteProgress(bytes: number): void {
    this.progressBytes += bytes
    if (this.progressBytes < PROGRESS_BYTES) return
    this.progressBytes = 0
    this.stalledSeconds = 0
  }
}

/**
 * Bounds the memory of the replies that a node holds whole, from their first byte read to their last byte written.
 * When it is full, upstreams are read no further until clients have caught up.
 *
 * Messages that are half read could fill it and wait for each other for ever. So the first that does not fit becomes
 * the leader, which waits only for undelivered replies. The other messages are followers. If the leader is waiting, a
 * client that stalls is cut off. If only followers are waiting, a leader that stalls is cut off.
 */
export class ReplyMemory {
  private readonly undeliveredAccounts = new Set<MemoryAccount>()
  private undeliveredBytes = 0
  private readingBytes = 0
  /** The one message that may grow past `FOLLOWER_BYTES`. It stays the leader until it is released or aborted. */
  private leader: MemoryAccount | undefined
  /** The messages whose reading is paused, in the order in which they began to wait. */
  private readonly waiting = new Map<MemoryAccount, { size: number; resume: () => void }>()
  private isWakeScheduled = false
  private stallTimer: NodeJS.Timeout | undefined

  /** Starts to count an upstream's messages. `abort` is called if it stalls in the middle of one while others wait. */
  reading(abort: () => void): PendingMessage {
    const account = new MemoryAccount(abort)
    return {
      grow: (size, resume) => this.grow(account, size, resume),
      reserve: (size) => new Promise((resolve) => this.grow(account, size, resolve) && resolve()),
      release: () => this.endReading(account),
    }
  }

  /** Starts to count a client's undelivered replies. `abort` is called if the client stalls while others wait for it. */
  undelivered(abort: () => void): Undelivered {
    const account = new MemoryAccount(abort)
    return {
      add: (bytes) => this.add(account, bytes),
      remove: (bytes) => this.remove(account, bytes),
      moved: (bytes) => account.noteProgress(bytes),
      release: () => this.remove(account, account.bytes),
    }
  }

  /** Counts a message as undelivered until a promise settles. */
  during<T>(promise: Promise<T>, bytes: number, abort: () => void): Promise<T> {
    if (bytes <= SMALL_BYTES) return promise
    const message = this.undelivered(abort)
    message.add(bytes)
    return promise.finally(message.release)
  }

  /** Like `during`, but never aborts. It is for a wait of the gateway's own, which has its own time limit. */
  pinned<T>(promise: Promise<T>, bytes: number): Promise<T> {
    if (bytes <= SMALL_BYTES) return promise
    this.undeliveredBytes += bytes
    return promise.finally(() => {
      this.undeliveredBytes -= bytes
      this.wakeSoon()
    })
  }

  /** Resolves when a reply that the gateway makes will fit. The caller must count it in that turn of the event loop. */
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
    this.stallTimer ??= setInterval(() => this.abortStalled(), 1000).unref()
    return false
  }

  private admit(account: MemoryAccount, size: number): boolean {
    if (!this.fits(account, size)) {
      this.leader ??= account
      if (!this.fits(account, size)) return false
    }
    account.noteProgress(size - account.bytes)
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
      this.abortAccount(accounts.reduce((largest, other) => (other.bytes > largest.bytes ? other : largest)))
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

  private abortAccount(account: MemoryAccount): void {
    this.remove(account, account.bytes)
    account.abort()
  }

  /** Resumes the messages that now fit. It waits a turn, by when a message that was just read counts as undelivered. */
  private wakeSoon(): void {
    if (this.isWakeScheduled || this.waiting.size === 0) return
    this.isWakeScheduled = true
    setImmediate(() => {
      this.isWakeScheduled = false
      const admitted: (() => void)[] = []
      for (const [account, { size, resume }] of this.waiting) {
        if (this.admit(account, size)) admitted.push(resume)
      }
      for (const resume of admitted) resume()
    })
  }

  /** Runs each second. It counts its runs and not the time, so that a pause of the gateway is not taken for a stall. */
  private abortStalled(): void {
    const { leader } = this
    if (this.waiting.size === 0) {
      clearInterval(this.stallTimer)
      this.stallTimer = undefined
    } else if (this.isLeaderWaiting) {
      for (const account of this.undeliveredAccounts) {
        if (++account.stalledSeconds >= STALL_SECONDS) this.abortAccount(account)
      }
    } else if (leader !== undefined && ++leader.stalledSeconds >= STALL_SECONDS) {
      this.endReading(leader)
      leader.abort()
    }
  }
}
