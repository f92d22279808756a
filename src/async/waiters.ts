/**
 * Sleeps that can be ended early, grouped by the subject that they wait for. A wake-up that comes before the sleep
 * starts is lost, so callers sleep briefly and then check their condition again.
 */
export class Waiters {
  private readonly sleeping = new Map<string, Set<() => void>>()

  sleep(subject: string, timeoutMs: number): Promise<void> {
    return new Promise((resolve) => {
      const queue = this.sleeping.get(subject) ?? new Set()
      const wake = (): void => {
        clearTimeout(timer)
        queue.delete(wake)
        if (queue.size === 0) this.sleeping.delete(subject)
        resolve()
      }
      const timer = setTimeout(wake, timeoutMs)
      this.sleeping.set(subject, queue.add(wake))
    })
  }

  wakeAll(subject: string): void {
    for (const wake of this.sleeping.get(subject) ?? []) wake()
  }

  /** Wakes only the caller that has slept longest. */
  wakeFirst(subject: string): void {
    if (this.sleeping.size > 0) this.sleeping.get(subject)?.values().next().value?.()
  }
}
