// A refusal as a page that a person can read.
import type { Refusal } from '../../grants/refusal.js'
import { headerIn } from '../../http/headers.js'
import type { HttpRequest } from '../../http/message.js'
import { declaresAgent } from './auth/anonymous.js'
import { presentedToken } from './auth/authenticate.js'
import type { SiteRequest } from './modes/mode.js'

/** A page reloads itself after a wait of up to this long. Its reader will not sit through a longer one. */
const LONGEST_RELOAD_S = 60
const STYLE =
  ':root{color-scheme:light dark}body{font:1.1rem/1.5 system-ui,sans-serif;max-width:36rem;margin:12vh auto;' +
  'padding:0 1rem}pre{font-size:.8rem;white-space:pre-wrap;overflow-wrap:anywhere}'

export const PAGE_TYPE = 'text/html; charset=utf-8'

/** Whether a request is a browser's for a page, which its user would see. */
export function wantsPage({ headers }: HttpRequest): boolean {
  if (!headerIn(headers, 'accept')?.startsWith('text/html')) return false
  return presentedToken(headers) === undefined && !declaresAgent(headers)
}

/**
 * The page is one line of ASCII, so that it fits in a header for nginx. `problem` is the refusal as JSON. A program that
 * asks for HTML, such as a crawler or an agent in a browser, finds it folded away at the end.
 */
export function refusalPage({ site, downstream }: SiteRequest, refusal: Refusal, problem: string | undefined): string {
  const { retry_after } = refusal.toProblem()
  const { contact } = site.config
  const isRead = downstream.req.method === 'GET'
  const reloads = isRead && retry_after !== undefined && retry_after <= LONGEST_RELOAD_S
  const [title, explanation] = wordsFor(refusal, isRead)
  const wasDropped = !isRead && refusal.details.admitted === undefined
  const paragraphs = [
    explanation,
    wasDropped && 'What you sent did not reach the site. Go back to keep what you typed.',
    retry_after !== undefined && `${reloads ? 'This page will reload' : 'Try again'} in ${timeText(retry_after)}.`,
  ].flatMap((text) => (text ? `<p>${escaped(text)}</p>` : []))
  return [
    '<!doctype html><html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">',
    reloads ? `<meta http-equiv="refresh" content="${retry_after}">` : '',
    `<title>${title}</title><style>${STYLE}</style><main><h1>${title}</h1>`,
    ...paragraphs,
    contact === undefined ? '' : `<p>If this keeps happening, tell the site's owner: ${linkTo(contact)}</p>`,
    problem === undefined ? '' : `<details><summary>Details</summary><pre>${escaped(problem.trim())}</pre></details>`,
    '</main></html>',
  ].join('')
}

function wordsFor({ status, detail, details }: Refusal, isRead: boolean): [title: string, explanation: string] {
  if (details.meter?.startsWith('pool.')) return ['Please wait a moment', 'This site is very busy right now.']
  if (status === 429) return ['Please wait a moment', 'This site has had too many requests from your network.']
  if (status >= 500) return ['The site is not available', 'It cannot answer right now. This is not your fault.']
  if (status !== 401) return ['This request was not accepted', detail]
  return isRead
    ? ['This page is not public', 'The site opens it only to programs that its owner has admitted.']
    : ['This form is not public', 'The site takes it only from programs that its owner has admitted.']
}

function timeText(seconds: number): string {
  if (seconds > LONGEST_RELOAD_S) return `${Math.ceil(seconds / 60)} minutes`
  return seconds === 1 ? 'a second' : `${seconds} seconds`
}

function linkTo(contact: string): string {
  const target = /^[^:/]+@[^:/]+$/.test(contact) ? `mailto:${contact}` : contact
  return /^(https?|mailto):/i.test(target) ? `<a href="${escaped(target)}">${escaped(contact)}</a>` : escaped(contact)
}

function escaped(text: string): string {
  return text.replace(/[&<>"]|[^\x20-\x7e]/gu, (character) => `&#${character.codePointAt(0)};`)
}
