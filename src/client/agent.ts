import { setTimeout as sleep } from 'node:timers/promises'
import type { FetchRequest } from '../doors/egress/fetch/schema.js'
import type { Budget } from '../grants/budget.js'
import type { Class } from '../grants/operation.js'
import { followRedirects } from '../syntax/redirects.js'
import type { Approval, Issued, Narrowing, Page, RenewalRequest, Renewed } from './api-types.js'
import { type ExhaustionHandler, ExhaustionQueue, isExhaustion, type State } from './exhaustion.js'
import { GatewayPort, jsonPost, optionOrVariable, type SendOptions } from './gateway-port.js'
import { catchRefusal, isRefusal, type Refusal, refusalOf, resultOf } from './refusal.js'

/** The default of `maxWaitMs`. A minute outlasts a rate that is counted per minute. */
const DEFAULT_MAX_WAIT_MS = 60_000
/** The most that is added to a wait, so that calls that were refused together do not all come back at once. */
const JITTER_MS = 250
const SAFE_METHODS = ['GET', 'HEAD', 'OPTIONS']

export interface AgentOptions {
  /** The gateway port. Default: `METEGATE_URL`. */
  url?: string
  /** The grant's token. Default: `METEGATE_TOKEN`. */
  token?: string
  /** Chooses what happens when the budget or the time runs out. */
  onExhausted: ExhaustionHandler
  /** Called when a call starts to wait for a person. Return false to get the refusal instead. */
  onApproval?(id: string): unknown
  /** How long one call may spend waiting out `rate_limited` and its like. Default: a minute. */
  maxWaitMs?: number
}

/** Calls the gateway port as the holder of one grant. */
export class Agent {
  // The language hides `#` fields, so a user who logs or serialises this object does not print the token.
  readonly #options: AgentOptions
  readonly #port: GatewayPort
  readonly #exhaustions: ExhaustionQueue

  constructor(options: AgentOptions) {
    if (typeof options?.onExhausted !== 'function') {
      throw new TypeError('Give the option `onExhausted`: a function that chooses what to do when the budget is spent.')
    }
    this.#options = options
    this.#port = new GatewayPort(
      optionOrVariable(options.url, 'url', 'METEGATE_URL'),
      optionOrVariable(options.token, 'token', 'METEGATE_TOKEN'),
    )
    this.#exhaustions = new ExhaustionQueue(this, options.onExhausted)
  }

  get state(): State {
    return this.#exhaustions.state
  }

  /**
   * `fetch` through the gateway, for a URL or for a path such as `/api/NAME/...`. A refused call is sent again
   * if waiting, an approval or `onExhausted` cures the refusal. Any other refusal is the response: see `refusalOf`.
   */
  readonly fetch: typeof fetch = async (input, init) => {
    const isPath = typeof input === 'string' && input.startsWith('/')
    const isStream = Symbol.asyncIterator in Object(init?.body)
    let firstApi: string | undefined
    let proxied = false
    const send = async (hop: Request, signal: AbortSignal): Promise<Response> => {
      // Once a redirect leaves the first API, every hop is proxied, so that it cannot use the token on another API or
      // on the gateway's own routes.
      const { origin, pathname } = new URL(hop.url)
      const api = pathname.split('/', 3).join('/') // Such as `/api/NAME`.
      firstApi ??= api
      proxied ||= origin !== this.#port.origin || api !== firstApi
      const bytes = isStream ? undefined : new Uint8Array(await hop.clone().arrayBuffer())
      return this.sendWithRetries(hop, { bytes, proxied, signal })
    }
    return followRedirects(
      isPath ? this.#port.origin + input : input,
      isStream ? { ...init, redirect: 'manual' } : init,
      send,
    )
  }

  /** Reads a web page as Markdown. It retries as `fetch` does, and throws `RefusalError` where that returns a refusal. */
  async read(url: string, options: Partial<Omit<FetchRequest, 'url'>> & { signal?: AbortSignal } = {}): Promise<Page> {
    const { signal, ...rest } = options
    return resultOf(await this.fetch('/v1/fetch', { ...jsonPost({ url, ...rest }), signal }))
  }

  budget(): Promise<Budget> {
    return this.#port.call('GET', '/v1/grant')
  }

  /** Issues a narrower grant for a subagent, whose spend counts against this one too. */
  delegate(terms: Narrowing & { agent?: string; task?: string } = {}): Promise<Issued> {
    return this.#port.call('POST', '/v1/grant/delegate', terms)
  }

  /** Asks for more quota or time. With `grant`, it renews that child instead. */
  renew(request: RenewalRequest & { grant?: string }): Promise<Renewed> {
    return this.#port.call('POST', '/v1/grant/renew', request)
  }

  /** Permanently narrows the grant to these classes or allowances. By default, only reads are kept. */
  stepDown(keep: { classes?: Class[]; allow?: string[] } = {}): Promise<Budget> {
    return this.#port.call('POST', '/v1/grant/step-down', keep)
  }

  revokeChild(id: string): Promise<Budget> {
    return this.#port.call('DELETE', `/v1/grant/children/${encodeURIComponent(id)}`)
  }

  /** Gives the grant up, and with it all of its descendants. */
  release(): Promise<Budget> {
    return this.#port.call('DELETE', '/v1/grant')
  }

  /** Lists this grant's pending approvals, and those of its children that it can answer. */
  approvals(): Promise<Approval[]> {
    return this.#port.call('GET', '/v1/approvals')
  }

  /** Answers a child's request, as its orchestrator. */
  attest(id: string, verdict: 'approve' | 'deny', reason?: string): Promise<Approval> {
    return this.#port.call('POST', `/v1/approvals/${encodeURIComponent(id)}/attest`, { verdict, reason })
  }

  /** Resolves when the approval has been decided or has expired. */
  async awaitApproval(id: string, signal?: AbortSignal): Promise<Approval> {
    for (;;) {
      const path = `/v1/approvals/${encodeURIComponent(id)}`
      const approval = await this.#port.call<Approval>('GET', path, { wait: '50s' }, { signal })
      if (approval.status !== 'pending') return approval
      // A gateway that is full, or stopping, answers without the wait.
      await sleep(JITTER_MS, undefined, { signal })
    }
  }

  /** Ends a pause: the calls that it held are sent again. */
  resume(): void {
    this.#exhaustions.resume()
  }

  /** Repeats a request while its refusals can be cured. Without `bytes` its body is a stream, so it is sent only once. */
  private async sendWithRetries(request: Request, options: SendOptions & { signal: AbortSignal }): Promise<Response> {
    const { bytes, signal } = options
    let waitLeftMs = this.#options.maxWaitMs ?? DEFAULT_MAX_WAIT_MS
    for (;;) {
      const { stoppedBy, decisionCount } = this.#exhaustions
      if (stoppedBy !== undefined) return refusalResponse(stoppedBy)
      const response = await this.#port.send(request, options)
      const refusal = await refusalOf(response)
      if (refusal === undefined) return response
      // Once admitted, a write may have been carried out, whatever cut it short.
      const mayRepeat = bytes !== undefined && (!refusal.admitted || SAFE_METHODS.includes(request.method))
      if (mayRepeat && refusal.next === 'wait' && refusal.retry_after * 1000 <= waitLeftMs) {
        waitLeftMs -= refusal.retry_after * 1000
        await sleep(refusal.retry_after * 1000 + Math.random() * JITTER_MS, undefined, { signal })
      } else if (isExhaustion(refusal)) {
        const isCured = await this.#exhaustions.decide(refusal, decisionCount, signal)
        if (!isCured || !mayRepeat) return response
      } else if (mayRepeat && refusal.code === 'approval_required') {
        if ((await this.#options.onApproval?.(refusal.approval)) === false) return response
        const decided = await this.awaitApproval(refusal.approval, signal).catch(catchRefusal)
        if (isRefusal(decided)) return refusalResponse(decided)
        // A denied call cannot pass, but its refusal gives the reason and goes in the ledger.
        if (decided.status !== 'approved' && decided.status !== 'denied') return response
      } else {
        return response
      }
    }
  }
}

function refusalResponse(refusal: Refusal): Response {
  const headers = { 'content-type': 'application/problem+json', 'metegate-refusal': refusal.code }
  return new Response(JSON.stringify(refusal), { status: refusal.status, headers })
}
