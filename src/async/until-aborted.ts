/** Stops waiting for an event that others may still be waiting for. */
export function untilAborted<T>(event: Promise<T>, signal: AbortSignal): Promise<T> {
  return new Promise((resolve, reject) => {
    const abort = (): void => reject(signal.reason)
    if (signal.aborted) abort()
    signal.addEventListener('abort', abort)
    event.then(resolve, reject).finally(() => signal.removeEventListener('abort', abort))
  })
}
