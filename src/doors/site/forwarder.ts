import type { Cancellation } from '../../async/cancellation.js'
import type { Caller } from '../../gate/authenticate.js'
import type { Forwarder, PreparedRequest } from '../../gate/forwarder.js'
import type { Args } from '../../grants/operation.js'
import type { Refusal } from '../../grants/refusal.js'
import { type LimitQueues, LimitWaiter } from './limit-queues.js'
import type { PreparedSiteRequest, SiteRequest } from './modes/mode.js'

/** The site door's half of one request. It waits for nothing but its caller's own limits. */
export class SiteForwarder implements Forwarder {
  private waiter: LimitWaiter | undefined

  constructor(
    private readonly request: SiteRequest,
    private readonly caller: Caller,
    private readonly queues: LimitQueues,
  ) {}

  get cancellation(): Cancellation<Refusal> {
    return this.request.downstream.cancellation
  }

  readArgs(): Promise<Args | Refusal> {
    return this.request.mode.readArgs(this.request)
  }

  async prepare(): Promise<PreparedRequest> {
    const { request, waiter } = this
    const prepared = request.mode.prepare(request, this.caller)
    if (request.site.config.mode === 'observe') return observeOnly(prepared)
    if (waiter === undefined) return prepared
    return {
      forward: (draw) => {
        this.queues.admitted(waiter)
        return prepared.forward(draw)
      },
      release: () => prepared.release(),
      abort: (why) => prepared.abort(why),
    }
  }

  async waitForLimit(refusal: Refusal): Promise<boolean> {
    const { mode, max_wait } = this.request.site.config
    if (mode === 'observe') return false
    this.waiter ??= new LimitWaiter(this.caller.grant, performance.now() + max_wait)
    return this.queues.wait(this.waiter, refusal)
  }

  /** Must be called when the request is over. `wasSent` says whether it held a slot. */
  close(wasSent: boolean): void {
    if (this.waiter !== undefined) this.queues.leave(this.waiter)
    if (wasSent) this.queues.freed(this.caller.grant)
  }
}

/** In `mode: observe` nothing is aborted. A draw that meters bytes would hold them back, so the relay gets none. */
function observeOnly(prepared: PreparedSiteRequest): PreparedRequest {
  return {
    forward: (draw) => prepared.forward(draw.entry.cost?.bytes === undefined ? draw : undefined),
    release: () => prepared.release(),
    abort: (): void => undefined,
  }
}
