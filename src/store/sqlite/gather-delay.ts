/**
 * After a commit of more than `BUSY_ENTRIES`, the next batch gathers steps for `GATHER_TURNS` turns of the event loop,
 * or for `GATHER_MS` if that is sooner. The three values are round guesses.
 */
const BUSY_ENTRIES = 8
const GATHER_TURNS = 8
const GATHER_MS = 8

/**
 * How long a batch that is due goes on gathering steps. A commit costs as much CPU as several requests do, so under load
 * it waits a few turns of the event loop for more steps to share it. With nothing else to do, those turns take
 * microseconds.
 */
export class GatherDelay {
  private turns = 1

  /** Takes the number of ledger entries in a commit as the measure of the load. */
  noteCommit(entries: number): void {
    this.turns = entries > BUSY_ENTRIES ? GATHER_TURNS : 1
  }

  start(onEnd: () => void): void {
    const deadline = performance.now() + GATHER_MS
    const onTurn = (turnsLeft: number): void => {
      if (turnsLeft > 0 && performance.now() < deadline) setImmediate(onTurn, turnsLeft - 1)
      else onEnd()
    }
    setImmediate(onTurn, this.turns - 1)
  }
}
