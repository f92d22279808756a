/** What a reader without JavaScript gets from a page. */
export interface VisibleContent {
  links: number
  /** The number of characters of visible text, without white space. */
  textLength: number
  title: string
  /** The text inside `<noscript>` elements. */
  noscript: string
  scripts: number
  /** The number of pictures, players, frames and form fields, which are content that is not text. */
  embedded: number
  /** The offsets in the HTML at which each run of visible text starts and ends, alternately. */
  runs: number[]
}

/** Counting stops once a page has reached both of these, which are well above the limits of a thin page. */
const ENOUGH_LINKS = 100
const ENOUGH_TEXT = 6000

/** Elements whose content is not shown as text, with the pattern that ends each. */
const HIDDEN_UNTIL: ReadonlyMap<string, RegExp> = new Map(
  ['script', 'style', 'title', 'noscript', 'template', 'svg'].map((name) => [name, new RegExp(`</${name}`, 'gi')]),
)
const EMBEDDED = new Set(['img', 'svg', 'video', 'audio', 'iframe', 'frame', 'embed', 'object', 'canvas', 'input'])

/**
 * Counts a page's visible content in one pass. This runs on every HTML response, so it jumps from tag to tag and over
 * scripts instead of parsing. An odd tag may be miscounted, which does not matter here.
 */
export function visibleContent(html: string): VisibleContent {
  const page: VisibleContent = { links: 0, textLength: 0, title: '', noscript: '', scripts: 0, embedded: 0, runs: [] }
  const opening = /<(?:!--|[!?/]|([a-z][a-z0-9-]*))/gi
  let at = 0
  while (at < html.length && (page.links < ENOUGH_LINKS || page.textLength < ENOUGH_TEXT)) {
    opening.lastIndex = at
    const tag = opening.exec(html)
    if (tag?.index !== at) addText(page, html, at, tag?.index ?? html.length)
    if (!tag) break
    const closing = tag[0] === '<!--' ? '-->' : '>'
    const end = html.indexOf(closing, tag.index + 2)
    if (end === -1) break
    at = end + closing.length
    if (tag[1] !== undefined) at = countElement(page, tag[1].toLowerCase(), html, tag.index, at)
  }
  return page
}

function addText(page: VisibleContent, html: string, from: number, to: number): void {
  const room = ENOUGH_TEXT - page.textLength
  let length = 0
  for (let at = from; at < to && length < room; at++) {
    if (html.charCodeAt(at) > 32) length++
  }
  page.textLength += length
  if (length > 0) page.runs.push(from, to)
}

/** Counts the element whose opening tag is `html[start, end)`, and returns the offset at which the scan goes on. */
function countElement(page: VisibleContent, name: string, html: string, start: number, end: number): number {
  if (name === 'a' && page.links < ENOUGH_LINKS && /\shref/i.test(html.slice(start, end))) page.links++
  if (name === 'script') page.scripts++
  if (EMBEDDED.has(name) && !/hidden|display:\s*none|width=["']?[01]\b/i.test(html.slice(start, end))) page.embedded++

  const until = HIDDEN_UNTIL.get(name)
  if (!until || html[end - 2] === '/') return end
  until.lastIndex = end
  const close = until.exec(html)?.index ?? html.length
  if (name === 'title') page.title ||= html.slice(end, close).trim()
  if (name !== 'noscript') return close
  const text = html.slice(end, close).replace(/<[^<>]*>/g, ' ')
  page.noscript += ` ${text.replace(/\s+/g, ' ')}`
  return close
}

export function splitTextFromMarkup(page: VisibleContent, html: string): { text: string; markup: string } {
  const parts = [0, ...page.runs].map((from, index) => html.slice(from, page.runs[index]))
  const text = parts.filter((_part, index) => index % 2 === 1).join(' ')
  return {
    text: text.replace(/[\t\n\r ]{2,}|[\t\n\r]/g, ' '),
    markup: parts.filter((_part, index) => index % 2 === 0).join(''),
  }
}
