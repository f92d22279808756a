import { decodeStart } from '../cache/codings.js'
import { field, type Head, isHtml } from '../cache/message.js'
import { outline } from './outline.js'
import { type Block, blockInPage, found } from './signatures.js'
import type { Yield } from './yield.js'

export type { Block, Yield }

/** How much of a page, as sent, is held back to be inspected. */
export const INSPECT_BYTES = 256 * 1024

/** A page with more than this is content, whatever else it carries. */
const THIN_LINKS = 20
const THIN_TEXT = 2500

export interface Inspection {
  block: Block | undefined
  /** Only for a 200 of which we saw enough to tell. */
  yield: Yield | undefined
}

/** Headers that a vendor sends only when it has withheld the page. They count whatever the status. */
export function blockInHead({ status, headers }: Head): Block | undefined {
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
export function isPage({ status, headers }: Head): boolean {
  const isWholeAnswer = status >= 400 || (status < 300 && status !== 204 && status !== 206)
  return isWholeAnswer && isHtml(headers)
}

/** Judges a reply by its headers and its body as sent. `whole` is false when more of the body follows. */
export function inspect(head: Head, body: Buffer, whole: boolean): Inspection {
  const announced = blockInHead(head)
  const start = announced || !isPage(head) || body.length === 0 ? undefined : decodeStart(head.headers, body)
  if (!start) return { block: announced, yield: undefined }

  // Markup is ASCII in every charset that matters here, and latin1 costs only a copy.
  const html = start.bytes.toString('latin1')
  const page = outline(html)
  const thin = page.links <= THIN_LINKS && page.textLength <= THIN_TEXT
  // The rest of a page that starts with long scripts may be full of content.
  if (thin && !(whole && start.whole)) return { block: undefined, yield: undefined }
  const block = thin ? blockInPage(page, head.status, html) : undefined
  return { block, yield: head.status === 200 ? { links: page.links, text: page.textLength } : undefined }
}
