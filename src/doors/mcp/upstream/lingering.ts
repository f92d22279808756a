/** Far longer than a server takes to end a response that it has finished with, even over a poor link. */
export const LINGER_MS = 2000
/** Each holds a file descriptor, and a node keeps only 200 of those for its store, its admin port and its servers. */
const MAX_LINGERING = 64

/**
 * The responses that a node needs no more of. Closing one also closes its connection, so its server is given
 * `LINGER_MS` to end it, which returns the connection to the pool. When there are too many, the oldest is closed early.
 */
export class Lingering {
  /** The function that closes each, with the oldest first. */
  private readonly closers: (() => void)[] = []

  add(close: () => void): void {
    if (this.closers.push(close) > MAX_LINGERING) this.closers.shift()?.()
  }

  delete(close: () => void): void {
    const index = this.closers.indexOf(close)
    if (index !== -1) this.closers.splice(index, 1)
  }
}
