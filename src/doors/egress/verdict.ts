/** What we make of an origin's reply: what it means for the site's standing, and whether it is content. */
import { entryFor } from '../../gate/callers.js'
import { Refusal } from '../../grants/refusal.js'
import { retryAfterMs } from '../../http/retry-after.js'
import type { Entry } from '../../ledger/entry.js'
import { type Block, blockInHead, inspect, isPage } from './blocks/inspect.js'
import type { Head } from './cache/message.js'
import type { Errand } from './errand.js'
import { isNavigation, isSubresource } from './identity.js'
import type { Site } from './sites/site.js'
import { afterRefusal, afterReply, afterSlowDown, close, type Standing } from './sites/standing.js'

export interface Verdict {
  /** What to answer in place of the reply. */
  refusal?: Refusal
  /** It is refused only to callers that would not run its scripts. */
  isShell?: boolean
  cacheable: boolean
  /** The change that it made to the site's standing. The caller is told once the fleet knows. */
  recorded?: Promise<void> | undefined
}

const CONTENT: Verdict = { cacheable: true }
const DOUBTFUL: Verdict = { cacheable: false }

export function isRefusal(status: number): boolean {
  return status === 403 || status === 402 || status === 451
}

function isSlowDown({ status, headers }: Head): boolean {
  return status === 429 || (status === 503 && headers['retry-after'] !== undefined)
}

/** Whether the verdict needs the start of the body. */
export function needsInspection({ host, method }: Errand, head: Head): boolean {
  return host.isSite && method === 'GET' && isPage(head)
}

/** Holds the fleet back if the reply asks for that. */
export function heedSlowDown(site: Site, head: Head): Promise<void> | undefined {
  if (!isSlowDown(head)) return undefined
  const { headers } = head
  const askedMs = retryAfterMs(headers['retry-after'], Date.now(), headers.date)
  const jitter = Math.random()
  return changeIfPossible(site, (standing, now) => afterSlowDown(standing, askedMs, jitter, now))
}

/** Acts on the status as soon as it is known, so that a body that breaks off cannot hide it. */
export function hearStatus(errand: Errand, site: Site, head: Head): Promise<void> | undefined {
  const { status } = head
  if (!isRefusal(status)) return heedSlowDown(site, head)
  const url = errand.shownTarget
  const isAnonymousRead = errand.isRead && errand.request.credential === undefined
  const circumstances = { isAnonymousRead, othersServed: site.observer.servesOthersThan(errand.grant.task) }
  const id = errand.urlId
  const step = (standing: Standing, at: number): Standing =>
    afterRefusal(standing, { id, url, status, at }, circumstances)
  site.tell('host.refused', 'A host has refused a request, which will not be repeated.', `${status} for ${url}`)
  return changeAndTell(errand, site, step, `The host answered ${status}.`)
}

/** `body` is the start of it, for a reply that `needsInspection`. */
export function judge(errand: Errand, site: Site, head: Head, body?: Buffer, whole = false): Verdict {
  const seen = body === undefined ? undefined : inspect(head, body, whole)
  const block = seen === undefined ? blockInHead(head) : seen.block
  if (block !== undefined) return judgeBlock(errand, site, head, block)
  const { resource, headers } = errand.request
  const verdict = seen?.yield && !isSubresource(headers) ? site.observer.judgePage(resource, seen.yield) : 'ordinary'
  if (verdict === 'collapsed') {
    const detail = 'Its pages used to have links and text, and several in a row now have next to none.'
    site.tell('host.blocking', 'A host seems to be serving us empty pages.', detail)
    const refusal = new Refusal('soft_block', `${site.name} seems to be blocking us. ${detail}`, {
      reason: 'low_yield',
    })
    return { refusal, cacheable: false }
  }
  if (isSlowDown(head)) return DOUBTFUL
  const step = (standing: Standing, now: number): Standing => afterReply(standing, head.status, now)
  if (step(site.standing, Infinity) !== site.standing) changeIfPossible(site, step)
  return verdict === 'thin' ? DOUBTFUL : CONTENT
}

/** What stands in the way of this caller having a reply that was judged so. */
export function refusalFor({ refusal, isShell }: Verdict, errand: Errand): Refusal | undefined {
  return isShell && isNavigation(errand.request.headers) ? undefined : refusal
}

function judgeBlock(errand: Errand, site: Site, { status }: Head, block: Block): Verdict {
  let recorded: Promise<void> | undefined
  if (block.kind === 'challenge') {
    const detail = `it put up a challenge${block.vendor === undefined ? '' : ` (${block.vendor})`}`
    recorded = changeAndTell(
      errand,
      site,
      (standing, at) => close(standing, { cause: 'challenge', detail, at }),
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
  errand: Errand,
  site: Site,
  step: (standing: Standing, now: number) => Standing,
  detail: string,
): Promise<void> {
  const { grant, host, shownTarget: target } = errand
  const entry = ({ closure }: Standing): Entry => {
    const action = closure === undefined ? 'close_url' : 'close_host'
    return { ...entryFor('note', grant, grant.root), door: 'egress', action, target, host: host.name, detail }
  }
  const recorded = changeIfPossible(site, step, entry)
  return recorded.then(() => {
    const { closure } = site.standing
    if (closure !== undefined) site.tell('host.closed', 'A host is closed until a person clears it.', closure.detail)
  })
}

/** While the store is down no node can draw, and the caller is still owed the origin's answer. */
function changeIfPossible(site: Site, ...change: Parameters<Site['change']>): Promise<void> {
  return site.change(...change).catch((error) => site.logFault(error))
}
