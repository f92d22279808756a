/** The most requests that start in one turn of the event loop. The value is a round guess. */
const PER_TURN = 128
/** The same limit for a turn in which a connection was accepted. It is low because more connections may be waiting. */
const PER_TURN_WHILE_ACCEPTING = 4

/**
 * Starts a port's requests in order, a limited number in each turn of the event loop. Node accepts one connection a
 * turn, so long turns would keep a burst of new clients waiting for a minute. Also, a thousand requests started at once
 * would each open an upstream connection and outlive V8's young generation, and would be answered no sooner.
 *
 * Requests start only once the turn's sockets have all been read. They then go through each step together, while that
 * step's code is in the processor's cache.
 */
export class RequestScheduler {
  private readonly queue: (() => void)[] = []
  private startsLeft = PER_TURN
  private isTurnScheduled = false

  enqueue(start: () => void): void {
    this.queue.push(start)
    this.scheduleTurn()
  }

  noteNewConnection(): void {
    this.startsLeft = Math.min(this.startsLeft, PER_TURN_WHILE_ACCEPTING)
    this.scheduleTurn()
  }

  private scheduleTurn(): void {
    if (this.isTurnScheduled) return
    this.isTurnScheduled = true
    setImmediate(() => {
      const starting = this.queue.splice(0, this.startsLeft)
      this.startsLeft = PER_TURN
      this.isTurnScheduled = false
      if (this.queue.length > 0) this.scheduleTurn()
      for (const start of starting) start()
    })
  }
}
