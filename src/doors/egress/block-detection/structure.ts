// Recognises block pages that carry no vendor's mark, by what the page has and lacks. Content has something to read,
// code, a list of links, or a form to fill in. A notice has a few lines that address the reader, and nothing else but
// its site's menus.
import { decodeBuffer } from 'encoding-sniffer'
import { type Outline, outlineOf } from './outline.js'
import * as phrases from './phrases.js'
import type { VisibleContent } from './visible-content.js'

export type UnbrandedBlock = 'challenge' | 'block' | 'login_wall' | 'browser_wall' | 'empty_shell'

/** The most characters of its own that a notice has. The other kinds of page say less. All are round guesses. */
const MAX_TEXT = { notice: 2000, captcha: 1000, noscript: 600, wall: 600, shell: 300, error: 200, placeholder: 40 }
/** The most characters of a headline in words that are not listed. */
const MAX_HEADLINE = 40
/** A phrase must come within this many characters of the start. Further down it is a remark, and not the point. */
const LEAD_CHARACTERS = 400
/** A headline must be one of this many first lines, since a site's name and a status may come before it. */
const LEAD_LINES = 3
/** A notice with a reference links to little but its site's home and its help. Past `plain`, a page has menus. */
const MAX_LINKS = { reference: 2, plain: 20 }
/** A blank page with no more markup than this may be a redirect. The value is a round guess. */
const MAX_REDIRECT_MARKUP = 2048
/** A page with this much markup and this many scripts is an application, if it has next to no text. */
const APPLICATION = { markup: 30_000, scripts: 5 }

/** How many of the cues a notice has, if it uses no known phrase. */
const MIN_CUES = 2

const FRAMEWORK_NOTICE = /javascript to run this app|work properly without javascript/i
const EMPTY_MOUNT =
  /<(?:div|main)[^<>]{0,100}\sid=["']?(?:root|app|__next|__nuxt|___gatsby|(?:app|react)-(?:root|mount)|svelte)\b[^<>]{0,200}>\s{0,200}<\/|<app-root|\s(?:ng|ui)-view[\s>=]/i

/** A short page, decoded by its charset. */
interface PageFacts extends Outline, Omit<VisibleContent, 'title'> {
  html: string
  text: string
  ownText: string
  /** The lines that may be a headline. A title alone proves nothing against a text that says something else. */
  firstLines: string[]
  /** The title, and the start of the text. */
  lead: string
}

/** `latin1` is the page's bytes as text, and `charset` is the one that its headers name. */
export function unbrandedBlock(
  content: VisibleContent,
  latin1: string,
  charset: string | undefined,
): UnbrandedBlock | undefined {
  const bytes = Buffer.from(latin1, 'latin1')
  const page = readPage(
    content,
    decodeBuffer(bytes, { transportLayerEncodingLabel: charset, defaultEncoding: 'utf-8' }),
  )
  if (!page || page.ownText.length > MAX_TEXT.notice || phrases.EXPLANATION.test(page.title)) return undefined
  if (hasLoneCaptcha(page)) return 'challenge'
  if (hasContent(page)) return undefined
  const announced = announcedBlock(page)
  if (announced) return announced
  if (page.features.has('article') || page.features.has('exhibit')) return undefined
  if (!hasMenus(page) && asksForProof(page)) return 'challenge'
  return statedBlock(page) ?? (isShell(page) ? 'empty_shell' : undefined)
}

function readPage(content: VisibleContent, html: string): PageFacts | undefined {
  const outline = outlineOf(html)
  if (!outline) return undefined
  const { lines } = outline
  const ownLines = outline.ownLines.filter((line) => !phrases.COOKIE_BANNER.test(line))
  const title = outline.title.slice(0, LEAD_CHARACTERS)
  const text = lines.join(' ')
  const ownText = ownLines.join(' ')
  const firstLines = text === '' ? [title] : [...lines.slice(0, LEAD_LINES), ...ownLines.slice(0, LEAD_LINES)]
  const starts = content.links > MAX_LINKS.plain ? [ownText] : [title, text, ownText]
  const lead = starts.map((part) => part.slice(0, LEAD_CHARACTERS)).join('. ')
  return { ...content, ...outline, html, title, text, ownLines, ownText, firstLines, lead }
}

function hasMenus({ links }: PageFacts): boolean {
  return links > MAX_LINKS.plain
}

function hasFields({ features }: PageFacts): boolean {
  return features.has('field') || features.has('contact_field') || features.has('password_field')
}

/** A notice may give its details as code, or a date, so those are content only on a page that also leads somewhere. */
function hasContent({ features, links }: PageFacts): boolean {
  return links > MAX_LINKS.reference && (features.has('exhibit') || features.has('reference'))
}

/** A CAPTCHA beside other fields only guards a form. One that stands alone guards the page. */
function hasLoneCaptcha(page: PageFacts): boolean {
  if (hasFields(page) || (hasMenus(page) && !phrases.HUMAN_CHECK.test(page.lead))) return false
  if (page.features.has('computed_answer')) return page.scripts > 0 && page.ownText.length <= MAX_TEXT.error
  return page.features.has('captcha') && page.ownText.length <= MAX_TEXT.captcha
}

/**
 * The block that both the page's name for itself and its text declare. That is enough even in an article, among full
 * menus or in a long notice.
 */
function announcedBlock(page: PageFacts): UnbrandedBlock | undefined {
  const names = [...page.title.split(/ [|–—·-] |: /), page.heading]
  const start = page.ownText.slice(0, 2 * LEAD_CHARACTERS)
  const declares = (headline: RegExp, statement: RegExp): boolean =>
    names.some((name) => isHeadline(name, headline) || isMostly(name, statement)) && statement.test(start)
  if (!hasFields(page) && declares(phrases.CHALLENGE_HEADLINE, phrases.HUMAN_CHECK)) return 'challenge'
  if (declares(phrases.REFUSAL_HEADLINE, phrases.REFUSAL)) return 'block'
  if (declares(phrases.BROWSER_DEMAND, phrases.BROWSER_DEMAND)) return 'browser_wall'
  return declares(phrases.CONTENT_BEHIND_LOGIN, phrases.CONTENT_BEHIND_LOGIN) ? 'login_wall' : undefined
}

function asksForProof(page: PageFacts): boolean {
  if (page.features.has('password_field') || page.features.has('contact_field')) return false
  if (phrases.HUMAN_CHECK.test(page.lead)) return true
  return (
    page.text.length <= MAX_TEXT.wall && page.firstLines.some((line) => isHeadline(line, phrases.CHALLENGE_HEADLINE))
  )
}

/** The block that the start of the text states. The more a page has around it, the shorter the text must be. */
function statedBlock(page: PageFacts): UnbrandedBlock | undefined {
  const { lead, ownText, features } = page
  const isShort = ownText.length <= MAX_TEXT.wall
  if (hasMenus(page) && !isShort) return undefined
  if (isRefusal(page) || isError(page)) return 'block'
  if (!isShort) return undefined
  if (phrases.CONTENT_BEHIND_LOGIN.test(lead)) return 'login_wall'
  // Among menus, the other demands may be banners. Beside a password field, a plain demand only labels the form.
  if (hasMenus(page) || features.has('password_field')) return undefined
  if (phrases.BROWSER_DEMAND.test(lead) || phrases.APP_DEMAND.test(lead) || offersBrowsers(page)) return 'browser_wall'
  return phrases.LOGIN_DEMAND.test(lead) ? 'login_wall' : undefined
}

function isRefusal(page: PageFacts): boolean {
  if (phrases.REFUSAL.test(page.lead)) return true
  if (page.firstLines.some((line) => isHeadline(line, phrases.REFUSAL_HEADLINE))) return true
  if (hasFields(page) || page.listedLength > MAX_TEXT.shell || phrases.NOT_FOUND.test(page.lead)) return false
  // Notices are worded in too many ways to list, but they speak of the same few things.
  const start = `${page.title}. ${page.ownText.slice(0, 2 * LEAD_CHARACTERS)}`
  const cues = phrases.NOTICE_CUES.filter((cue) => cue.test(start)).length
  const isBarring = phrases.BARRING.test(start)
  const hasReference = page.ownLines.some((line) => phrases.REQUEST_REFERENCE.test(line))
  if (hasReference) return isBarring || /\b(?:error|vpn)\b/i.test(start)
  // Among menus, the same words may be an item of news.
  if (!isBarring || hasMenus(page)) return false
  return cues >= MIN_CUES || page.ownLines.slice(0, LEAD_LINES).some(isBarringHeadline)
}

function isBarringHeadline(line: string): boolean {
  return line.length <= MAX_HEADLINE && phrases.BARRING.test(line) && phrases.NOTICE_CUES.some((cue) => cue.test(line))
}

function offersBrowsers({ text, ownText }: PageFacts): boolean {
  const names = new Set(text.toLowerCase().match(phrases.BROWSER_NAME))
  const start = ownText.slice(0, MAX_TEXT.error)
  return names.size >= 2 && phrases.BROWSER_WORD.test(start) && phrases.BROWSER_ADVICE.test(start)
}

function isError(page: PageFacts): boolean {
  if (page.ownText.length > MAX_TEXT.error || page.listedLength > MAX_TEXT.error) return false
  if (hasMenus(page) || hasFields(page) || phrases.NOT_FOUND.test(page.lead)) return false
  if (phrases.ERROR_TITLE.test(page.title) && phrases.TROUBLE.test(page.ownText)) return true
  return page.firstLines.some((line) => phrases.BARE_ERROR.test(line))
}

/** Whether a line is a headline and little more, as "Access denied." is and "Blocked drains in winter" is not. */
function isHeadline(line: string, headlines: RegExp): boolean {
  const match = headlines.exec(line)
  return match?.index === 0 && /^(?:\s?[.:!|(…–—-]|\s\d|$)/.test(line.slice(match[0].length))
}

/** Whether a phrase makes up at least half of a line. */
function isMostly(line: string, phrase: RegExp): boolean {
  const match = phrase.exec(line)
  return match !== null && 2 * match[0].length >= line.length
}

/** Whether scripts would supply the page's content. Its text is then at most its name, its menus and a placeholder. */
function isShell(page: PageFacts): boolean {
  const { text, ownText, noscript, html, features } = page
  if (noscript.length > MAX_TEXT.noscript || page.hiddenLength > MAX_TEXT.captcha || hasFields(page)) return false
  if (page.listedLength > MAX_TEXT.shell) return false
  // A form that submits itself, as in a sign-in, is the page's content.
  if (page.links === 0 && features.has('form')) return false
  const remarks = page.ownLines.filter((line) => !isPlaceholder(line))
  const said = remarks.join(' ').length
  const saysLittle = said <= MAX_TEXT.placeholder
  const isPicture = page.links === 0 && page.embedded > 0
  const isBrief = text.length <= MAX_TEXT.shell
  if (isBrief && saysLittle && !isPicture && /javascript/i.test(noscript)) return true
  if (page.scripts === 0) return false
  if (phrases.SCRIPT_DEMAND.test(ownText) && said <= (hasMenus(page) ? MAX_TEXT.placeholder : MAX_TEXT.shell))
    return true
  // A framework's notice stays in a page that has been rendered, so it counts only beside little text.
  if (isBrief && said <= 3 * MAX_TEXT.placeholder && FRAMEWORK_NOTICE.test(noscript)) return true
  if (!saysLittle) return false
  const hasPlaceholder = remarks.length < page.ownLines.length
  if (hasPlaceholder && !features.has('picture')) return true
  if (EMPTY_MOUNT.test(html)) return true
  if (html.length >= APPLICATION.markup && page.scripts >= APPLICATION.scripts)
    return (isBrief || ownText === '') && !features.has('picture') && !features.has('search_field')
  return page.links === 0 && page.embedded === 0 && text === '' && !isRedirect(html)
}

function isPlaceholder(line: string): boolean {
  return line.length <= MAX_TEXT.error && (phrases.LOADING.test(line) || phrases.SCRIPT_DEMAND.test(line))
}

/** Whether a blank page only sends the reader on. A small script that sets a cookie first is a gate. */
function isRedirect(html: string): boolean {
  if (html.length > MAX_REDIRECT_MARKUP || /document\.cookie\s?=/.test(html)) return false
  return /location|http-equiv=["']?refresh/i.test(html) || !/<script[^<>]{0,200}\ssrc/i.test(html)
}
