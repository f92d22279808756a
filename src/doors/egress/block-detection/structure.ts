// Recognises block pages that carry no vendor's mark, by what the page has and lacks. Content has something to read,
// code, a table of data, or a form to fill in. A notice has a few lines that address the reader, and nothing else.
import { decodeBuffer } from 'encoding-sniffer'
import * as phrases from './phrases.js'
import { type VisibleContent, visibleContent } from './visible-content.js'

export type UnbrandedBlock = 'challenge' | 'block' | 'login_wall' | 'browser_wall' | 'empty_shell'

/** The most characters that a notice has. A wall says less, and so does a bare error or a shell. All are round guesses. */
const MAX_TEXT = { notice: 1500, wall: 500, shell: 300, error: 120 }
/** A phrase must come within this many characters of the start. Further down it is a remark, and not the point. */
const LEAD_CHARACTERS = 400
/** A page with this much markup and this many scripts is an application, if it has next to no text. */
const APPLICATION = { markup: 30_000, scripts: 5, text: 40 }

const CONTENT_ELEMENT = /<(?:article|pre|code|blockquote|time|video|audio|textarea)[\s>]/i
const CAPTCHA_WIDGET =
  /<(?:div|iframe|img|form|input)\s[^<>]{0,300}(?:captcha|cf-turnstile|geetest|arkose|data-sitekey)|<(?:altcha|cap)-widget/i
/** A field that a person fills in, unless it is for the answer to a CAPTCHA or for a search. */
const FIELD =
  /<input(?![^<>]{0,500}(?:type=["']?(?:hidden|submit|button|checkbox|image)|search|captcha|name=["']?q\b))[\s>]/i
const EMPTY_MOUNT =
  /<(?:div|main)[^<>]{0,100}\sid=["']?(?:root|app|__next|__nuxt|___gatsby|(?:app|react)-(?:root|mount)|svelte)\b[^<>]{0,200}>\s{0,200}<\/|<app-root/i

/** A thin page, decoded by its charset. */
interface Notice extends VisibleContent {
  /** The runs of visible text. */
  lines: string[]
  text: string
  /** The title and the start of the text. */
  lead: string
  html: string
  markup: string
}

/** `latin1` is the page's bytes as text, and `markup` is its tags and scripts. */
export function unbrandedBlock(thin: VisibleContent, latin1: string, markup: string): UnbrandedBlock | undefined {
  // The length is still in bytes, of which a character takes up to three.
  if (thin.textLength > 3 * MAX_TEXT.notice) return undefined
  const page = readNotice(latin1, markup)
  if (page.text.length > MAX_TEXT.notice || CONTENT_ELEMENT.test(withoutScripts(markup))) return undefined
  if (isChallenge(page)) return 'challenge'
  if (isRefusal(page)) return 'block'
  if (page.text.length <= MAX_TEXT.wall) {
    if (phrases.BROWSER_DEMAND.test(page.lead)) return 'browser_wall'
    if (phrases.LOGIN_DEMAND.test(page.lead)) return 'login_wall'
  }
  return isShell(page) ? 'empty_shell' : undefined
}

function readNotice(latin1: string, markup: string): Notice {
  const html = decodeBuffer(Buffer.from(latin1, 'latin1'), { defaultEncoding: 'utf-8' })
  const page = visibleContent(html)
  const starts = page.runs.filter((_offset, index) => index % 2 === 0)
  const lines = starts.map((start, index) => plainText(html.slice(start, page.runs[2 * index + 1]))).filter(Boolean)
  const text = lines.join(' ')
  const title = plainText(page.title.slice(0, LEAD_CHARACTERS))
  return { ...page, title, lines, text, lead: `${title}. ${text.slice(0, LEAD_CHARACTERS)}`, html, markup }
}

/** Decodes the entities that the phrases may be written with, and collapses white space. */
export function plainText(html: string): string {
  return html
    .replace(/&#(x[0-9a-f]{1,4}|\d{1,5});/gi, (_entity, code: string) => String.fromCharCode(Number(`0${code}`)))
    .replace(/&(?:apos|[lr]squo);|[‘’]/g, "'")
    .replaceAll('&amp;', '&')
    .replace(/(?:\s|&nbsp;)+/g, ' ')
    .trim()
}

function withoutScripts(markup: string): string {
  const parts = markup.split(/<\/?script\b/i)
  return parts.filter((_part, index) => index % 2 === 0).join('')
}

/** A CAPTCHA beside other fields only guards a form. One that stands alone guards the page. */
function isChallenge({ lead, text, markup }: Notice): boolean {
  const elements = withoutScripts(markup)
  if (/type=["']?(?:password|email)/i.test(elements)) return false
  if (phrases.HUMAN_CHECK.test(lead)) return true
  return text.length <= MAX_TEXT.shell && CAPTCHA_WIDGET.test(elements) && !FIELD.test(elements)
}

function isRefusal({ title, lines, text, lead }: Notice): boolean {
  if (phrases.REFUSAL.test(lead)) return true
  if (lines.slice(0, 3).some((line) => isHeadline(line))) return true
  // A title alone proves nothing against a text that says something else.
  if (text === '') return isHeadline(title) || phrases.BARE_ERROR.test(title)
  return text.length <= MAX_TEXT.error && lines.slice(0, 2).some((line) => phrases.BARE_ERROR.test(line))
}

/** Whether a line is a refusal and little more, as "Access denied." is and "Blocked drains in winter" is not. */
function isHeadline(line: string): boolean {
  const headline = phrases.REFUSAL_HEADLINE.exec(line)?.[0]
  return headline !== undefined && /^(?:\s?[.:!|(–-]|\s\d|$)/.test(line.slice(headline.length))
}

/** Whether scripts would supply the page's content. Its text is then at most boilerplate, such as a footer's links. */
function isShell(page: Notice): boolean {
  const { text, noscript, markup } = page
  if (page.scripts === 0 || text.length > MAX_TEXT.shell || noscript.length > 600) return false
  const elements = withoutScripts(markup)
  // A form that submits itself, as in a sign-in, is the page's content.
  if (FIELD.test(elements) || (page.links === 0 && /<form/i.test(elements))) return false
  if (phrases.SCRIPT_DEMAND.test(text) || /javascript to run this app|work properly without javascript/i.test(noscript))
    return true
  const saysLittle = ownTextLength(page) <= APPLICATION.text
  if (EMPTY_MOUNT.test(elements)) return saysLittle
  const isApplication = markup.length >= APPLICATION.markup && page.scripts >= APPLICATION.scripts
  // A picture with a description may be the content. One without is a logo or a spinner.
  if (isApplication) return saysLittle && !/<canvas|<img[^<>]{0,500}\salt=["'][^"']{12}/i.test(elements)
  const isBlank = page.links === 0 && page.embedded === 0 && /^(?:loading[.… ]*)?$/i.test(text)
  return isBlank && (markup.length > 2048 || /javascript/i.test(noscript))
}

/** The characters of text outside links, menus and footers, and other than a copyright line. */
function ownTextLength({ html, runs }: Notice): number {
  let length = 0
  let openBoilerplate = 0
  for (let index = 0; index < runs.length; index += 2) {
    const tagsBefore = withoutScripts(html.slice(runs[index - 1] ?? 0, runs[index]))
    for (const [, slash] of tagsBefore.matchAll(/<(\/?)(?:a|nav|header|footer)[\s>]/gi))
      openBoilerplate += slash ? -1 : 1
    const line = plainText(html.slice(runs[index], runs[index + 1]))
    if (openBoilerplate <= 0 && !/©|&copy;|copyright/i.test(line)) length += line.length
  }
  return length
}
