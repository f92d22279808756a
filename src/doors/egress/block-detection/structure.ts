// Recognises block pages that carry no vendor's mark, by what the page has and lacks. Content has something to read,
// code, a table of data, or a form to fill in. A notice has a few lines that address the reader, and nothing else.
import { decodeBuffer } from 'encoding-sniffer'
import { decodeHTML } from 'entities/decode'
import * as phrases from './phrases.js'
import { splitTextFromMarkup, type VisibleContent, visibleContent } from './visible-content.js'

export type UnbrandedBlock = 'challenge' | 'block' | 'login_wall' | 'browser_wall' | 'empty_shell'

/** The most characters that a notice has. The other kinds of page say less. All are round guesses. */
const MAX_TEXT = { notice: 1500, captcha: 1000, noscript: 600, wall: 500, shell: 300, error: 120 }
/** A phrase must come within this many characters of the start. Further down it is a remark, and not the point. */
const LEAD_CHARACTERS = 400
/** A headline must be one of this many first lines, since a site's name and a status may come before it. */
const LEAD_LINES = 3
/** A notice links to little but its site's home and its help. */
const MAX_NOTICE_LINKS = 2
/** A blank page with no more markup than this is taken for a redirect. The value is a round guess. */
const MAX_REDIRECT_MARKUP = 2048
/** A page with this much markup and this many scripts is an application, if it has next to no text. */
const APPLICATION = { markup: 30_000, scripts: 5, text: 40 }

const CONTENT_ELEMENT = /<(?:article|pre|blockquote|video|audio|textarea)[\s>]/i
const CAPTCHA_WIDGET =
  /<(?:div|iframe|img|form|input)\s[^<>]{0,300}(?:captcha|cf-turnstile|geetest|arkose|data-sitekey)|<(?:altcha|cap)-widget/i
/** A field that a person fills in, unless it is for the answer to a CAPTCHA or for a search. */
const FIELD =
  /<(?:input|textarea)(?![^<>]{0,500}(?:type=["']?(?:hidden|submit|button|checkbox|image)|search|captcha|name=["']?q\b))[\s>]/i
const FRAMEWORK_NOTICE = /javascript to run this app|work properly without javascript/i
const EMPTY_MOUNT =
  /<(?:div|main)[^<>]{0,100}\sid=["']?(?:root|app|__next|__nuxt|___gatsby|(?:app|react)-(?:root|mount)|svelte)\b[^<>]{0,200}>\s{0,200}<\/|<app-root/i

/** A thin page, decoded by its charset. */
interface Notice extends VisibleContent {
  text: string
  /** The text outside links, menus and footers, and other than a copyright line. */
  ownText: string
  /** The first runs of the text, and those of the page's own text. */
  firstLines: string[]
  /** The title, the start of the text, and the start of the page's own text. */
  lead: string
  /** The page's tags and scripts. */
  markup: string
  /** The page's tags alone. */
  elements: string
}

/** `latin1` is the page's bytes as text, and `charset` is the one that its headers name. */
export function unbrandedBlock(
  thin: VisibleContent,
  latin1: string,
  charset: string | undefined,
): UnbrandedBlock | undefined {
  // The length is still in bytes, of which a character takes up to three.
  if (thin.textLength > 3 * MAX_TEXT.notice) return undefined
  const bytes = Buffer.from(latin1, 'latin1')
  const page = readNotice(decodeBuffer(bytes, { transportLayerEncodingLabel: charset, defaultEncoding: 'utf-8' }))
  if (page.text.length > MAX_TEXT.notice) return undefined
  if (hasLoneCaptcha(page)) return 'challenge'
  if (hasContent(page)) return undefined
  if (asksForProof(page)) return 'challenge'
  if (isRefusal(page)) return 'block'
  if (page.text.length <= MAX_TEXT.wall) {
    if (phrases.BROWSER_DEMAND.test(page.lead)) return 'browser_wall'
    if (phrases.LOGIN_DEMAND.test(page.lead)) return 'login_wall'
  }
  return isShell(page) ? 'empty_shell' : undefined
}

function readNotice(html: string): Notice {
  const page = visibleContent(html)
  const { lines, ownLines } = linesOf(html, page.runs)
  const { markup } = splitTextFromMarkup(page, html)
  const text = lines.join(' ')
  const ownText = ownLines.join(' ')
  const title = plainText(page.title.slice(0, LEAD_CHARACTERS))
  const firstLines = [...lines.slice(0, LEAD_LINES), ...ownLines.slice(0, LEAD_LINES)]
  const lead = [title, text, ownText].map((part) => part.slice(0, LEAD_CHARACTERS)).join('. ')
  return { ...page, title, text, ownText, firstLines, lead, markup, elements: withoutScripts(markup) }
}

/** The runs of visible text, and those of them that are outside links, menus and footers and are no copyright line. */
function linesOf(html: string, runs: number[]): { lines: string[]; ownLines: string[] } {
  const lines: string[] = []
  const ownLines: string[] = []
  let openBoilerplate = 0
  for (let index = 0; index < runs.length; index += 2) {
    const tagsBefore = withoutScripts(html.slice(runs[index - 1] ?? 0, runs[index]))
    for (const [, slash] of tagsBefore.matchAll(/<(\/?)(?:a|nav|header|footer)[\s>]/gi))
      openBoilerplate += slash ? -1 : 1
    const line = plainText(html.slice(runs[index], runs[index + 1]))
    if (line === '') continue
    lines.push(line)
    if (openBoilerplate <= 0 && !/©|copyright/i.test(line)) ownLines.push(line)
  }
  return { lines, ownLines }
}

/** Decodes the entities that the phrases may be written with, and collapses white space. */
export function plainText(html: string): string {
  return decodeHTML(html).replace(/[‘’]/g, "'").replace(/\s+/g, ' ').trim()
}

function withoutScripts(markup: string): string {
  const parts = markup.split(/<\/?script\b/i)
  return parts.filter((_part, index) => index % 2 === 0).join('')
}

/** A CAPTCHA beside other fields only guards a form. One that stands alone guards the page. */
function hasLoneCaptcha({ elements, ownText }: Notice): boolean {
  return ownText.length <= MAX_TEXT.captcha && CAPTCHA_WIDGET.test(elements) && !FIELD.test(elements)
}

/** A notice may give a reference or a date, so those count as content only on a page that also leads somewhere. */
function hasContent({ elements, links }: Notice): boolean {
  return CONTENT_ELEMENT.test(elements) || (links > MAX_NOTICE_LINKS && /<(?:code|time)[\s>]/i.test(elements))
}

function asksForProof({ title, text, firstLines, lead, elements }: Notice): boolean {
  if (/type=["']?(?:password|email)/i.test(elements)) return false
  if (phrases.HUMAN_CHECK.test(lead)) return true
  const lines = text === '' ? [title] : firstLines
  return text.length <= MAX_TEXT.wall && lines.some((line) => isHeadline(line, phrases.CHALLENGE_HEADLINE))
}

function isRefusal({ title, firstLines, text, lead }: Notice): boolean {
  if (phrases.REFUSAL.test(lead)) return true
  // A title alone proves nothing against a text that says something else.
  const lines = text === '' ? [title] : firstLines
  if (lines.some((line) => isHeadline(line, phrases.REFUSAL_HEADLINE))) return true
  return text.length <= MAX_TEXT.error && lines.slice(0, 2).some((line) => phrases.BARE_ERROR.test(line))
}

/** Whether a line is a headline and little more, as "Access denied." is and "Blocked drains in winter" is not. */
function isHeadline(line: string, headlines: RegExp): boolean {
  const headline = headlines.exec(line)?.[0]
  return headline !== undefined && /^(?:\s?[.:!|(…–—-]|\s\d|$)/.test(line.slice(headline.length))
}

/** Whether scripts would supply the page's content. Its text is then at most boilerplate, such as a footer's links. */
function isShell(page: Notice): boolean {
  const { text, ownText, noscript, markup, elements } = page
  if (text.length > MAX_TEXT.shell || noscript.length > MAX_TEXT.noscript) return false
  // A form that submits itself, as in a sign-in, is the page's content.
  if (FIELD.test(elements) || (page.links === 0 && /<form/i.test(elements))) return false
  const saysLittle = ownText.length <= APPLICATION.text
  const isPicture = page.links === 0 && page.embedded > 0
  if (saysLittle && !isPicture && phrases.SCRIPT_DEMAND.test(noscript)) return true
  if (page.scripts === 0) return false
  if (phrases.SCRIPT_DEMAND.test(text)) return true
  // A framework's notice stays in a page that has been rendered, so it counts only beside little text.
  if (ownText.length <= MAX_TEXT.error && FRAMEWORK_NOTICE.test(noscript)) return true
  if (phrases.LOADING.test(ownText)) return true
  if (EMPTY_MOUNT.test(elements)) return saysLittle
  const isApplication = markup.length >= APPLICATION.markup && page.scripts >= APPLICATION.scripts
  // A picture with a description may be the content. One without is a logo or a spinner.
  if (isApplication) return saysLittle && !/<canvas|<img[^<>]{0,500}\salt=["'][^"']{12}/i.test(elements)
  const isBlank = page.links === 0 && page.embedded === 0 && text === ''
  // A small script that sets a cookie is a gate, and any other only redirects.
  return isBlank && (markup.length > MAX_REDIRECT_MARKUP || /document\.cookie\s?=/.test(markup))
}
