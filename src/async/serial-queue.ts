/** Runs asynchronous jobs one at a time, in order. A job that fails does not stop the later ones. */
export class SerialQueue {
  private last: Promise<void> = Promise.resolve()

  run<T>(job: () => Promise<T>): Promise<T> {
    const result = this.last.then(job)
    const discard = (): void => undefined
    this.last = result.then(discard, discard)
    return result
  }
}
