/** The promise's value, or undefined if it takes longer. The work itself goes on. */
export async function withTimeout<T>(limitMs: number, promise: Promise<T>): Promise<T | undefined> {
  let timer: NodeJS.Timeout | undefined
  const late = new Promise<undefined>((resolve) => {
    timer = setTimeout(() => resolve(undefined), limitMs)
  })
  try {
    return await Promise.race([promise, late])
  } finally {
    clearTimeout(timer)
  }
}

/** Stops work that waits on one thing at a time. Every call has one, and an `AbortSignal` would cost far more. */
export class Cancellation {
  cancelled = false
  /** Set by whichever step is waiting at the moment. */
  onCancel: (() => void) | undefined

  cancel(): void {
    if (this.cancelled) return
    this.cancelled = true
    this.onCancel?.()
  }

  /** The promise's value, or undefined if the cancellation comes first. */
  until<T>(promise: Promise<T>): Promise<T | undefined> {
    return new Promise((resolve, reject) => {
      if (this.cancelled) resolve(undefined)
      this.onCancel = () => resolve(undefined)
      promise.then(resolve, reject)
    })
  }
}
