import type { PageYield } from '../../../hosts/stats/yield.js'
import { decodeStart } from '../cache/codings.js'
import { field, isHtml, type ResponseHead } from '../cache/message.js'
import { blockInPage, found, type SoftBlock } from './signatures.js'
import { type VisibleContent, visibleContent } from './visible-content.js'

export type { PageYield as Yield, SoftBlock as Block }

/** How much of a page, as sent, is held back to be inspected. */
export const INSPECT_BYTES = 512 * 1024
const FIRST_LOOK_BYTES = 32 * 1024

/** A page with more than this is content, whatever else it carries. */
const THIN_LINKS = 20
const THIN_TEXT = 5000

export interface Inspection {
  block: SoftBlock | undefined
  /** Only for a 200 of which we saw enough to tell. */
  yield: PageYield | undefined
}

/** Headers that a vendor sends only when it has withheld the page. They count whatever the status. */
export function blockInHead({ status, headers }: ResponseHead): SoftBlock | undefined {
  if (headers['cf-mitigated'] !== undefined && /challenge/i.test(field(headers, 'cf-mitigated'))) {
    return found('challenge', 'Cloudflare')
  }
  if (headers['x-amzn-waf-action'] !== undefined) {
    const action = field(headers, 'x-amzn-waf-action')
    if (/challenge|captcha|block/i.test(action)) return found(/block/i.test(action) ? 'block' : 'challenge', 'AWS WAF')
  }
  if (headers['x-vercel-mitigated'] !== undefined) {
    const action = field(headers, 'x-vercel-mitigated')
    if (/challenge|deny/i.test(action)) return found(/deny/i.test(action) ? 'block' : 'challenge', 'Vercel')
  }
  if (headers['x-dd-b'] !== undefined) return found('challenge', 'DataDome')
  if (status === 402 && headers['crawler-price'] !== undefined) return found('payment', undefined)
  return undefined
}

/** Whether the reply is a whole HTML page, and so worth holding back for `inspect`. */
export function isPage({ status, headers }: ResponseHead): boolean {
  const isWholeAnswer = status >= 400 || (status < 300 && status !== 204 && status !== 206)
  return isWholeAnswer && isHtml(headers)
}

/** Judges a reply by its headers and its body as sent. `whole` is false when more of the body follows. */
export function inspect(head: ResponseHead, body: Buffer, whole: boolean): Inspection {
  const announced = blockInHead(head)
  if (announced || !isPage(head) || body.length === 0) return { block: announced, yield: undefined }

  // Most pages show in their first bytes that they are content, and the rest is never decoded.
  let taken = head.headers['content-encoding'] === undefined ? FIRST_LOOK_BYTES : FIRST_LOOK_BYTES / 4
  let seen = read(head, body.subarray(0, taken))
  while (seen?.thin && taken < body.length) {
    taken *= 4
    seen = read(head, body.subarray(0, taken))
  }
  // The rest of a page that starts with long scripts may be full of content.
  if (!seen || (seen.thin && !(whole && seen.whole))) return { block: undefined, yield: undefined }

  const { page, thin, html } = seen
  const block = thin ? blockInPage(page, head.status, html) : undefined
  return { block, yield: head.status === 200 ? { links: page.links, text: page.textLength } : undefined }
}

function read(
  head: ResponseHead,
  body: Buffer,
): { html: string; page: VisibleContent; thin: boolean; whole: boolean } | undefined {
  const start = decodeStart(head.headers, body)
  if (!start) return undefined
  // Markup is ASCII in every charset that matters here, and latin1 costs only a copy.
  const html = start.bytes.toString('latin1')
  const page = visibleContent(html)
  return { html, page, thin: page.links <= THIN_LINKS && page.textLength <= THIN_TEXT, whole: start.whole }
}
