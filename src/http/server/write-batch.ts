/**
 * Holds back a port's small writes until the end of this turn of the event loop. The parts of one response then share a
 * packet. And a write to a peer that sleeps costs a wake-up, which writes in a row pay only once.
 */
export class WriteBatch {
  private held: { flush(): void }[] = []

  add(writer: { flush(): void }): void {
    if (this.held.push(writer) === 1) setImmediate(this.flushAll)
  }

  readonly flushAll = (): void => {
    const { held } = this
    this.held = []
    for (const writer of held) writer.flush()
  }
}
