/** Waits for a promise, but rejects with the signal's reason once it aborts. The work goes on for any other waiters. */
export function untilAborted<T>(event: Promise<T>, signal: AbortSignal): Promise<T> {
  return new Promise((resolve, reject) => {
    const abort = (): void => reject(signal.reason)
    if (signal.aborted) abort()
    signal.addEventListener('abort', abort)
    event.then(resolve, reject).finally(() => signal.removeEventListener('abort', abort))
  })
}
