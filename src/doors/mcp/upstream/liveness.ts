import { withTimeout } from '../../../async/cancellation.js'
import type { JsonRpcClient } from './json-rpc-client.js'

/** The silence is measured this often, so a restart comes at most this long after it is due. */
const POLL_MS = 250

/** How long a server may stay silent during a check. It is busy while a call from before the check is still pending. */
const MAX_SILENCE_MS = {
  // A request that waits for a hung server should still be answered within the 60 s that the SDKs' clients allow.
  // While nothing waits, the server gets time to finish a slow cancelled call that it could not interrupt.
  idle: { awaited: 10_000, unawaited: 60_000 },
  // A server that does one thing at a time is silent throughout a long call, but a client may never give that call up.
  busy: { awaited: 10 * 60_000, unawaited: Infinity },
}

/**
 * Finds out whether a stdio server has hung, after a request to it was cancelled. There are three states:
 * - Trusted: no check is running, and requests go straight to the server. `check` starts a check.
 * - Checking: a ping is unanswered, and new requests must wait in `waitForResult`. The first to do so moves it on.
 * - Checking and awaited: the same, but with a shorter limit on the server's silence.
 * A reply to the ping restores trust. Too long a silence closes the `JsonRpcClient`, so that the server is restarted.
 */
export class Liveness {
  /** Resolves when the running check ends. It is unset while the server is trusted. */
  checking: Promise<void> | undefined
  private isAwaited = false

  constructor(private readonly rpc: JsonRpcClient) {}

  /** `ping` must send a request, and resolve when that gets any reply or the `JsonRpcClient` closes. */
  check(ping: () => Promise<unknown>): void {
    if (this.rpc.transport.isHttp) return
    this.checking ??= this.measureSilence(ping).finally(() => {
      this.checking = undefined
      this.isAwaited = false
    })
  }

  async waitForResult(): Promise<void> {
    this.isAwaited = this.checking !== undefined
    await this.checking
  }

  private async measureSilence(ping: () => Promise<unknown>): Promise<void> {
    const { rpc } = this
    const isBusy = rpc.trackCurrentCalls()
    const answered = ping().then(() => true)
    let lastSign = { count: rpc.signsOfLife, atMs: performance.now() }
    while (!(await withTimeout(POLL_MS, answered))) {
      const nowMs = performance.now()
      if (rpc.signsOfLife !== lastSign.count || rpc.transport.isPaused)
        lastSign = { count: rpc.signsOfLife, atMs: nowMs }
      const limitMs = MAX_SILENCE_MS[isBusy() ? 'busy' : 'idle'][this.isAwaited ? 'awaited' : 'unawaited']
      if (nowMs - lastSign.atMs >= limitMs) rpc.close('stopped answering and was restarted')
    }
  }
}
