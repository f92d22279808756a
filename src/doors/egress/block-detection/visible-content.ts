/** What a reader without JavaScript gets from a page. */
export interface VisibleContent {
  links: number
  /** Characters of visible text, leaving out white space. */
  textLength: number
  title: string
  /** What `<noscript>` says. */
  noscript: string
  scripts: number
  /** Pictures, players, frames and form fields: content that is not text. */
  embedded: number
  /** Where the visible text lies: the start and end of each run, in turn. */
  runs: number[]
}

/** Past these a page is plainly a full one, and counting stops. */
const ENOUGH_LINKS = 100
const ENOUGH_TEXT = 6000

/** Elements whose content is not shown as text, with the pattern that ends each. */
const HIDDEN_UNTIL: ReadonlyMap<string, RegExp> = new Map(
  ['script', 'style', 'title', 'noscript', 'template', 'svg'].map((name) => [name, new RegExp(`</${name}`, 'gi')]),
)
const EMBEDDED = new Set(['img', 'svg', 'video', 'audio', 'iframe', 'frame', 'embed', 'object', 'canvas', 'input'])

/**
 * One pass that only counts. It runs on every HTML reply, so it jumps from tag to tag and over scripts rather than
 * parsing: a miscounted odd tag does not matter here.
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
    if (tag[1] !== undefined) at = enter(page, tag[1].toLowerCase(), html, tag.index, at)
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

/** Counts the element whose tag is `html[start, end)`, and returns the place to go on from. */
function enter(page: VisibleContent, name: string, html: string, start: number, end: number): number {
  if (name === 'a' && page.links < ENOUGH_LINKS && /\shref/i.test(html.slice(start, end))) page.links++
  if (name === 'script') page.scripts++
  if (EMBEDDED.has(name) && !/hidden|display:\s*none|width=["']?[01]\b/i.test(html.slice(start, end))) page.embedded++

  const until = HIDDEN_UNTIL.get(name)
  if (!until || html[end - 2] === '/') return end
  until.lastIndex = end
  const close = until.exec(html)?.index ?? html.length
  if (name === 'title') page.title ||= html.slice(end, close).trim()
  if (name !== 'noscript') return close
  const content = html.slice(end, close)
  page.noscript += ` ${content.replace(/<[^<>]*>/g, ' ').replace(/\s+/g, ' ')}`
  return close
}

/** Parts a page into its visible text and everything else. */
export function separate(page: VisibleContent, html: string): { text: string; markup: string } {
  const parts = [0, ...page.runs].map((from, nth) => html.slice(from, page.runs[nth]))
  const text = parts.filter((_part, nth) => nth % 2 === 1).join(' ')
  return {
    text: text.replace(/[\t\n\r ]{2,}|[\t\n\r]/g, ' '),
    markup: parts.filter((_part, nth) => nth % 2 === 0).join(''),
  }
}
