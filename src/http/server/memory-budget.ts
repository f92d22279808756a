/** A port's memory for bodies that are read whole, and for what parsing makes of them. It holds eight of the largest. */
export const BODY_MEMORY_BYTES = 256 * 2 ** 20
/** A port's memory for bodies that are read ahead. It is separate, so that they never get another request refused. */
export const READ_AHEAD_MEMORY_BYTES = 128 * 2 ** 20

/** An amount of memory that the requests of one port share. */
export class MemoryBudget {
  constructor(public freeBytes: number) {}

  /** Takes the bytes if they are all free, and says whether it did. */
  take(bytes: number): boolean {
    if (bytes > this.freeBytes) return false
    this.freeBytes -= bytes
    return true
  }

  release(bytes: number): void {
    this.freeBytes += bytes
  }
}
