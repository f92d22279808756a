/** How many connections may come in during one hold, for each that is open already. */
const GROWTH = 0.5
const MAX_HOLD_MS = 250

/**
 * Node accepts one connection in each turn of the event loop, and with many busy connections a turn is long: the last
 * of a crowd would wait for a minute. So while connections keep coming, new requests wait briefly and turns stay short.
 */
export class Doorway {
  private held: (() => void)[] | undefined
  private arrived = false

  /** Whether a request must go through `hold`. */
  get crowded(): boolean {
    return this.held !== undefined
  }

  hold(handle: () => void): void {
    this.held?.push(handle)
  }

  connected(open: number): void {
    this.arrived = true
    if (this.crowded) return
    this.held = []
    this.watch(open * GROWTH, performance.now() + MAX_HOLD_MS)
  }

  private watch(turns: number, deadline: number): void {
    setImmediate(() => {
      const more = this.arrived && turns > 1 && performance.now() < deadline
      this.arrived = false
      if (more) this.watch(turns - 1, deadline)
      else this.release()
    })
  }

  private release(): void {
    const held = this.held ?? []
    this.held = undefined
    for (const handle of held) handle()
  }
}
