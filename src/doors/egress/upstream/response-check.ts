/** What we make of an origin's reply: what it means for the site's standing, and whether it is content. */
import { entryFor } from '../../../gate/lineage.js'
import { Refusal } from '../../../grants/refusal.js'
import { afterRefusal, afterReply, afterSlowDown, closeHost, type HostBackoff } from '../../../hosts/backoff.js'
import type { HostState } from '../../../hosts/state.js'
import { retryAfterMs } from '../../../http/retry-after.js'
import type { Entry } from '../../../ledger/entry.js'
import { blockInHead, inspect, isPage } from '../block-detection/inspect.js'
import type { SoftBlock } from '../block-detection/signatures.js'
import type { ResponseHead } from '../cache/message.js'
import { isNavigation, isSubresource } from '../identity.js'
import type { EgressRequest } from '../request.js'

export interface ResponseCheck {
  /** What to answer in place of the reply. */
  refusal?: Refusal
  /** It is refused only to callers that would not run its scripts. */
  isShell?: boolean
  cacheable: boolean
  /** The change that it made to the site's standing. The caller is told once the fleet knows. */
  recorded?: Promise<void> | undefined
}

const CONTENT: ResponseCheck = { cacheable: true }
const DOUBTFUL: ResponseCheck = { cacheable: false }

export function isRefusal(status: number): boolean {
  return status === 403 || status === 402 || status === 451
}

function isSlowDown({ status, headers }: ResponseHead): boolean {
  return status === 429 || (status === 503 && headers['retry-after'] !== undefined)
}

/** Whether the verdict needs the start of the body. */
export function needsInspection({ host, method }: EgressRequest, head: ResponseHead): boolean {
  return host.isWebsite && method === 'GET' && isPage(head)
}

/** Holds the fleet back if the reply asks for that. */
export function applyRetryAfter(site: HostState, head: ResponseHead): Promise<void> | undefined {
  if (!isSlowDown(head)) return undefined
  const { headers } = head
  const askedMs = retryAfterMs(headers['retry-after'], Date.now(), headers.date)
  const jitter = Math.random()
  return changeIfPossible(site, (standing, now) => afterSlowDown(standing, askedMs, jitter, now))
}

/** Acts on the status as soon as it is known, so that a body that breaks off cannot hide it. */
export function recordStatus(request: EgressRequest, site: HostState, head: ResponseHead): Promise<void> | undefined {
  const { status } = head
  if (!isRefusal(status)) return applyRetryAfter(site, head)
  const url = request.shownTarget
  const isAnonymousRead = request.isRead && request.cacheRequest.credential === undefined
  const circumstances = { isAnonymousRead, othersServed: site.stats.servesOthersThan(request.grant.task) }
  const id = request.urlId
  const step = (standing: HostBackoff, at: number): HostBackoff =>
    afterRefusal(standing, { id, url, status, at }, circumstances)
  site.notify('host.refused', 'A host has refused a request, which will not be repeated.', `${status} for ${url}`)
  return changeAndTell(request, site, step, `The host answered ${status}.`)
}

/** `body` is the start of it, for a reply that `needsInspection`. */
export function checkResponse(
  request: EgressRequest,
  site: HostState,
  head: ResponseHead,
  body?: Buffer,
  whole = false,
): ResponseCheck {
  const seen = body === undefined ? undefined : inspect(head, body, whole)
  const block = seen === undefined ? blockInHead(head) : seen.block
  if (block !== undefined) return judgeBlock(request, site, head, block)
  const { resource, headers } = request.cacheRequest
  const verdict = seen?.yield && !isSubresource(headers) ? site.stats.judgePage(resource, seen.yield) : 'ordinary'
  if (verdict === 'collapsed') {
    const detail = 'Its pages used to have links and text, and several in a row now have next to none.'
    site.notify('host.blocking', 'A host seems to be serving us empty pages.', detail)
    const refusal = new Refusal('soft_block', `${site.name} seems to be blocking us. ${detail}`, {
      reason: 'low_yield',
    })
    return { refusal, cacheable: false }
  }
  if (isSlowDown(head)) return DOUBTFUL
  const step = (standing: HostBackoff, now: number): HostBackoff => afterReply(standing, head.status, now)
  if (step(site.backoff, Infinity) !== site.backoff) changeIfPossible(site, step)
  return verdict === 'thin' ? DOUBTFUL : CONTENT
}

/** What stands in the way of this caller having a reply that was judged so. */
export function refusalFor({ refusal, isShell }: ResponseCheck, request: EgressRequest): Refusal | undefined {
  return isShell && isNavigation(request.cacheRequest.headers) ? undefined : refusal
}

function judgeBlock(
  request: EgressRequest,
  site: HostState,
  { status }: ResponseHead,
  block: SoftBlock,
): ResponseCheck {
  let recorded: Promise<void> | undefined
  if (block.kind === 'challenge') {
    const detail = `it put up a challenge${block.vendor === undefined ? '' : ` (${block.vendor})`}`
    recorded = changeAndTell(
      request,
      site,
      (standing, at) => closeHost(standing, { cause: 'challenge', detail, at }),
      block.detail,
    )
  } else if (status >= 400) {
    // The status already says that this is no content, and has been acted on.
    return DOUBTFUL
  }
  const code = status < 400 ? 'soft_block' : 'host_refused'
  const refusal = new Refusal(code, `${block.detail} Do not retry it.`, { reason: block.kind })
  return { refusal, isShell: block.kind === 'empty_shell', cacheable: false, recorded }
}

function changeAndTell(
  request: EgressRequest,
  site: HostState,
  step: (standing: HostBackoff, now: number) => HostBackoff,
  detail: string,
): Promise<void> {
  const { grant, host, shownTarget: target } = request
  const entry = ({ closure }: HostBackoff): Entry => {
    const action = closure === undefined ? 'close_url' : 'close_host'
    return { ...entryFor('note', grant), door: 'egress', action, target, host: host.name, detail }
  }
  const recorded = changeIfPossible(site, step, entry)
  return recorded.then(() => {
    const { closure } = site.backoff
    if (closure !== undefined) site.notify('host.closed', 'A host is closed until a person clears it.', closure.detail)
  })
}

/** While the store is down no node can draw, and the caller is still owed the origin's answer. */
function changeIfPossible(site: HostState, ...change: Parameters<HostState['changeBackoff']>): Promise<void> {
  return site.changeBackoff(...change).catch((error) => site.logFault(error))
}
