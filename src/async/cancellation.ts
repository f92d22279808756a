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

/**
 * The server's one way to stop work early. An `AbortSignal` appears only where a library demands one, since it costs
 * far more and every request needs one. The work must wait on one thing at a time, because there is one listener.
 */
export class Cancellation<Reason = unknown> {
  /** What the first call of `cancel` gave, if anything. */
  reason: Reason | undefined
  /** The step that is waiting sets this, and so replaces the listener of the step before it. */
  onCancel: (() => void) | undefined
  protected wasCancelled = false

  get cancelled(): boolean {
    return this.wasCancelled
  }

  cancel(reason?: Reason): void {
    if (this.wasCancelled) return
    this.wasCancelled = true
    this.reason = reason
    this.onCancel?.()
  }

  /** The promise's value, or undefined if the cancellation comes first. The work itself goes on. */
  until<T>(promise: Promise<T>): Promise<T | undefined> {
    return new Promise((resolve, reject) => {
      if (this.cancelled) resolve(undefined)
      const listener = (): void => resolve(undefined)
      this.onCancel = listener
      // Resolving a promise a second time calls into Node's C++, and every response's close would cause that.
      promise.then((value) => {
        if (this.onCancel === listener) this.onCancel = undefined
        resolve(value)
      }, reject)
    })
  }
}

/**
 * Is cancelled when a client's connection closes. It also asks the client whether it is `gone`, because a socket is
 * known to be dead before its event comes, and a pipelined request may get no event.
 */
export class ConnectionCancellation<Reason> extends Cancellation<Reason> {
  constructor(
    private readonly client: { readonly gone: boolean },
    connection: { on(event: 'close', listener: () => void): unknown },
  ) {
    super()
    connection.on('close', () => this.cancel())
  }

  override get cancelled(): boolean {
    return this.wasCancelled || this.client.gone
  }
}
