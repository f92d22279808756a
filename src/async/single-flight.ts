/**
 * Lets concurrent callers share one run of an asynchronous job, such as a fetch. Nothing is cached: once a run has
 * settled, the next caller starts another. With a key type `K` there is one run for each key; without, one in all.
 */
export class SingleFlight<V, K = void> {
  private readonly running = new Map<K, Promise<V>>()

  has(key: K): boolean {
    return this.running.has(key)
  }

  /**
   * Joins the run in progress, or else calls `start`. A job that caches its result should ask `isCurrent` first, after
   * its last `await`. The answer is false if the key was forgotten meanwhile, when the result may be out of date.
   */
  run(start: (isCurrent: () => boolean) => Promise<V>, key: K): Promise<V> {
    const joined = this.running.get(key)
    if (joined !== undefined) return joined
    const isCurrent = (): boolean => this.running.get(key) === started
    const started: Promise<V> = start(isCurrent).finally(() => {
      if (isCurrent()) this.running.delete(key)
    })
    this.running.set(key, started)
    return started
  }

  /** Waits for the run in progress, if there is one, and starts none. */
  async join(key: K): Promise<void> {
    await this.running.get(key)
  }

  /** Makes the next caller start a new run. Those who have joined the present run still get its result. */
  forget(key: K): void {
    this.running.delete(key)
  }

  forgetAll(): void {
    this.running.clear()
  }
}
