import { setTimeout as sleep } from 'node:timers/promises'
import type { FetchRequest } from '../doors/egress/fetch/fetcher.js'
import type { Budget } from '../grants/budget.js'
import type { Class } from '../grants/operation.js'
import { follow } from '../syntax/redirects.js'
import { Decisions, type ExhaustionHandler, isExhaustion, type State } from './exhaustion.js'
import { Port, posting, type Sending, setting } from './port.js'
import { isRefusal, type Refusal, refusalIn, refusalOf, resultOf } from './refusal.js'
import type { Approval, Issued, Narrowing, Page, RenewalRequest, Renewed } from './shapes.js'

const DEFAULT_MAX_WAIT_MS = 60_000
/** Calls that were refused together do not all come back in the same instant. */
const JITTER_MS = 250
const SAFE_METHODS = ['GET', 'HEAD', 'OPTIONS']

export interface AgentOptions {
  /** The gateway port. Default: `METEGATE_URL`. */
  url?: string
  /** The grant's token. Default: `METEGATE_TOKEN`. */
  token?: string
  /** Chooses what happens when the budget or the time runs out. */
  onExhausted: ExhaustionHandler
  /** Told when a call starts to wait for a person. Return false to have the refusal instead. */
  onApproval?(id: string): unknown
  /** How long one call may spend waiting out `rate_limited` and its like. Default: a minute. */
  maxWaitMs?: number
}

/** The holder of one grant. */
export class Agent {
  private readonly port: Port
  private readonly options: AgentOptions
  private readonly decisions: Decisions

  constructor(options: AgentOptions) {
    if (typeof options?.onExhausted !== 'function') {
      throw new TypeError('Give the option `onExhausted`: a function that chooses what to do when the budget is spent.')
    }
    this.options = options
    this.port = new Port(setting(options.url, 'url', 'METEGATE_URL'), setting(options.token, 'token', 'METEGATE_TOKEN'))
    this.decisions = new Decisions(this, options.onExhausted)
  }

  get state(): State {
    return this.decisions.state
  }

  /**
   * `fetch` through the gateway, for a URL or for a path such as `/api/NAME/...`. What waiting, an approval or the
   * handler cures is cured. Any other refusal is the reply: see `refusalOf`.
   */
  readonly fetch: typeof fetch = async (input, init) => {
    const isPath = typeof input === 'string' && input.startsWith('/')
    const isStream = Symbol.asyncIterator in Object(init?.body)
    let home: string | undefined
    let proxied = false
    const send = async (hop: Request, signal: AbortSignal): Promise<Response> => {
      // A redirect takes the token no further than the API that sent it: not to another, nor to the gateway's routes.
      const { origin, pathname } = new URL(hop.url)
      const place = pathname.split('/', 3).join('/')
      home ??= place
      proxied ||= origin !== this.port.origin || place !== home
      const bytes = isStream ? undefined : new Uint8Array(await hop.clone().arrayBuffer())
      return this.persevere(hop, { bytes, proxied, signal })
    }
    return follow(isPath ? this.port.origin + input : input, isStream ? { ...init, redirect: 'manual' } : init, send)
  }

  /** A web page as Markdown. It perseveres as `fetch` does, and throws `RefusalError` where that would return one. */
  async read(url: string, options: Partial<Omit<FetchRequest, 'url'>> & { signal?: AbortSignal } = {}): Promise<Page> {
    const { signal, ...rest } = options
    return resultOf(await this.fetch('/v1/fetch', { ...posting({ url, ...rest }), signal }))
  }

  budget(): Promise<Budget> {
    return this.port.ask('GET', '/v1/grant')
  }

  /** A narrower grant for a subagent, whose spend counts against this one too. */
  delegate(terms: Narrowing & { agent?: string; task?: string } = {}): Promise<Issued> {
    return this.port.ask('POST', '/v1/grant/delegate', terms)
  }

  /** More quota or time; with `grant`, for that child. */
  renew(request: RenewalRequest & { grant?: string }): Promise<Renewed> {
    return this.port.ask('POST', '/v1/grant/renew', request)
  }

  /** Keeps only these classes or allowances, for good; by default, reads. */
  stepDown(keep: { classes?: Class[]; allow?: string[] } = {}): Promise<Budget> {
    return this.port.ask('POST', '/v1/grant/step-down', keep)
  }

  revokeChild(id: string): Promise<Budget> {
    return this.port.ask('DELETE', `/v1/grant/children/${encodeURIComponent(id)}`)
  }

  /** Gives the grant up, and with it all of its descendants. */
  release(): Promise<Budget> {
    return this.port.ask('DELETE', '/v1/grant')
  }

  /** Pending approvals: this grant's own, and those of children that it can answer. */
  approvals(): Promise<Approval[]> {
    return this.port.ask('GET', '/v1/approvals')
  }

  /** Answers a child's request, as its orchestrator. */
  attest(id: string, verdict: 'approve' | 'deny', reason?: string): Promise<Approval> {
    return this.port.ask('POST', `/v1/approvals/${encodeURIComponent(id)}/attest`, { verdict, reason })
  }

  /** Resolves when it has been decided, or has expired. */
  async awaitApproval(id: string, signal?: AbortSignal): Promise<Approval> {
    for (;;) {
      const path = `/v1/approvals/${encodeURIComponent(id)}`
      const approval = await this.port.ask<Approval>('GET', path, { wait: '50s' }, { signal })
      if (approval.status !== 'pending') return approval
      // A gateway that is full, or stopping, answers without the wait.
      await sleep(JITTER_MS, undefined, { signal })
    }
  }

  /** Ends a pause: the calls that it held are sent again. */
  resume(): void {
    this.decisions.resume()
  }

  /** Without `bytes`, the request's own body is streamed, and so it is sent only once. */
  private async persevere(request: Request, sending: Sending & { signal: AbortSignal }): Promise<Response> {
    const { bytes, signal } = sending
    let waitLeftMs = this.options.maxWaitMs ?? DEFAULT_MAX_WAIT_MS
    for (;;) {
      const { stoppedBy, count } = this.decisions
      if (stoppedBy !== undefined) return responseFor(stoppedBy)
      const response = await this.port.send(request, sending)
      const refusal = await refusalOf(response)
      if (refusal === undefined) return response
      // Once admitted, a write may have been carried out, whatever cut it short.
      const mayRepeat = bytes !== undefined && (!refusal.admitted || SAFE_METHODS.includes(request.method))
      if (mayRepeat && refusal.next === 'wait' && refusal.retry_after * 1000 <= waitLeftMs) {
        waitLeftMs -= refusal.retry_after * 1000
        await sleep(refusal.retry_after * 1000 + Math.random() * JITTER_MS, undefined, { signal })
      } else if (isExhaustion(refusal)) {
        const isCured = await this.decisions.decide(refusal, count, signal)
        if (!isCured || !mayRepeat) return response
      } else if (mayRepeat && refusal.code === 'approval_required') {
        if ((await this.options.onApproval?.(refusal.approval)) === false) return response
        const decided = await this.awaitApproval(refusal.approval, signal).catch(refusalIn)
        if (isRefusal(decided)) return responseFor(decided)
        // A denied call cannot pass, but its refusal gives the reason and goes in the ledger.
        if (decided.status !== 'approved' && decided.status !== 'denied') return response
      } else {
        return response
      }
    }
  }
}

function responseFor(refusal: Refusal): Response {
  const headers = { 'content-type': 'application/problem+json', 'metegate-refusal': refusal.code }
  return new Response(JSON.stringify(refusal), { status: refusal.status, headers })
}
