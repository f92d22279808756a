const PER_TURN = 128
/** In a turn in which a connection was accepted, since more may be waiting. */
const PER_TURN_WHILE_ACCEPTING = 4

/**
 * Starts a port's requests in their order, so many in each turn of the event loop. Node accepts one connection a turn,
 * so long turns would keep a crowd outside for a minute. And a thousand requests started at once would each open a
 * connection to their origin, and outlive the young generation, to be answered no sooner.
 */
export class RequestScheduler {
  private readonly waiting: (() => void)[] = []
  private room = PER_TURN
  private turning = false

  /** Whether a request may start now. If not, it must `wait`. */
  enter(): boolean {
    if (this.room === 0 || this.waiting.length > 0) return false
    this.room--
    return true
  }

  wait(start: () => void): void {
    this.waiting.push(start)
    this.turnSoon()
  }

  connected(): void {
    this.room = Math.min(this.room, PER_TURN_WHILE_ACCEPTING)
    this.turnSoon()
  }

  private turnSoon(): void {
    if (this.turning) return
    this.turning = true
    setImmediate(() => {
      const starting = this.waiting.splice(0, this.room)
      this.room = PER_TURN
      this.turning = false
      if (this.waiting.length > 0) this.turnSoon()
      for (const start of starting) start()
    })
  }
}
