import { withTimeout } from '../../../async/cancellation.js'
import type { JsonRpcClient } from './json-rpc.js'

/** A restart comes at most this long after it is due. */
const LOOK_EVERY_MS = 250
/** A request that waits for a hung server should still be answered within the 60 s that the SDKs' clients allow. */
const NEEDED_SILENCE_MS = 10_000
/** While nothing waits for a server, it gets the time to finish a slow call that it could not interrupt. */
const UNNEEDED_SILENCE_MS = 60_000
/** A server that does one thing at a time is silent throughout a long call, but a client may never give that up. */
const BUSY_SILENCE_MS = 10 * 60_000

/** Finds out whether a stdio server still answers after a request was given up, and closes its peer if it does not. */
export class Liveness {
  private checking: Promise<void> | undefined
  private isNeeded = false

  constructor(private readonly peer: JsonRpcClient) {}

  get isInDoubt(): boolean {
    return this.checking !== undefined
  }

  /** `ping` sends a request, and resolves when that has any reply or the peer has closed. */
  check(ping: () => Promise<unknown>): void {
    if (this.peer.overHttp) return
    this.checking ??= this.watch(ping).finally(() => {
      this.checking = undefined
      this.isNeeded = false
    })
  }

  /** Resolves once the server has answered or its peer has closed. Waiting for this shortens the server's time. */
  async verdict(): Promise<void> {
    this.isNeeded = this.isInDoubt
    await this.checking
  }

  private async watch(ping: () => Promise<unknown>): Promise<void> {
    const { peer } = this
    const isBusy = peer.watchCalls()
    const answered = ping().then(() => true)
    let heard = { count: peer.signsOfLife, at_ms: performance.now() }
    while (!(await withTimeout(LOOK_EVERY_MS, answered))) {
      if (heard.count !== peer.signsOfLife || peer.isPaused)
        heard = { count: peer.signsOfLife, at_ms: performance.now() }
      const silent_ms = performance.now() - heard.at_ms
      if (silent_ms >= this.allowedSilence_ms(isBusy())) peer.close('stopped answering and was restarted')
    }
  }

  private allowedSilence_ms(isBusy: boolean): number {
    if (isBusy) return this.isNeeded ? BUSY_SILENCE_MS : Infinity
    return this.isNeeded ? NEEDED_SILENCE_MS : UNNEEDED_SILENCE_MS
  }
}
