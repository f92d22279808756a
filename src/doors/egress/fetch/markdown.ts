import { Readability } from '@mozilla/readability'
import type { Document, Element } from '@mozilla/readability/JSDOMParser.js'
import { readPage } from './page.js'
import { escapeText, oneLine, writeMarkdown } from './writer.js'

export interface Conversion {
  html: string
  url: string
  /** Whether to keep menus, footers and sidebars too. */
  wholePage: boolean
}

export interface MarkdownPage {
  title: string | undefined
  markdown: string
}

/** An article with a smaller share of the page's text is probably a blurb beside a list, which is the real content. */
const MIN_ARTICLE_SHARE = 0.3
/** A page has prose if its paragraphs of at least the first length add up to the second. Both are in characters. */
const MIN_PARAGRAPH_LENGTH = 140
const MIN_PROSE_LENGTH = 500
/** Larger pages skip Readability, whose time grows faster than the page. Such a page is nearly all content anyway. */
const MAX_ARTICLE_ELEMENTS = 40_000

/** Converts a page, in the calling process. Throws a `RangeError` if the page is past a limit. */
export function toMarkdown({ html, url, wholePage }: Conversion): MarkdownPage {
  const { title, document } = readPage(html, url)
  // Readability takes the document apart as it reads, so where it finds too little the page is read again.
  const parts = wholePage ? [document.body] : (mainContent(document) ?? [mainRegion(readPage(html, url).document)])
  const hasHeading = parts.some((part) => part.localName === 'h1' || headingIn(part))
  const heading = hasHeading || title === '' ? '' : `# ${escapeText(title)}`
  return { title: title || undefined, markdown: [heading, ...parts.map(writeMarkdown)].filter(Boolean).join('\n\n') }
}

/** The elements that hold the page's main content, or undefined if Readability found too little. */
function mainContent(document: Document): Element[] | undefined {
  const region = mainRegion(document)
  const minLength = textLength(region) * MIN_ARTICLE_SHARE
  const elements = document.body.getElementsByTagName('*')
  if (elements.length > MAX_ARTICLE_ELEMENTS || !hasProse(elements)) {
    const [only, another] = region.getElementsByTagName('article')
    return [only && !another && textLength(only) >= minLength ? only : region]
  }
  // Readability would drop or demote the page's own heading.
  const heading = headingIn(region)
  heading?.remove()
  const article = new Readability(document, { keepClasses: true, serializer: (node: Element) => node }).parse()?.content
  if (!article || textLength(article) < minLength) return undefined
  return heading ? [heading, article] : [article]
}

function mainRegion({ body }: Document): Element {
  const main = body
    .getElementsByTagName('*')
    .find((element) => element.localName === 'main' || element.getAttribute('role') === 'main')
  return main && main.textContent.trim() !== '' ? main : body
}

/** The first `h1` that has text. One without text is usually a logo. */
function headingIn(element: Element): Element | undefined {
  return element.getElementsByTagName('h1').find((h1) => textLength(h1) > 0)
}

function textLength(element: Element): number {
  return oneLine(element.textContent).length
}

/** Readability looks for paragraphs, and spoils a page that has none. Its own test for that needs a fuller DOM. */
function hasProse(elements: Element[]): boolean {
  let prose = 0
  return elements.some((element) => {
    const length = isParagraph(element) ? element.textContent.trim().length : 0
    if (length >= MIN_PARAGRAPH_LENGTH) prose += length
    return prose >= MIN_PROSE_LENGTH
  })
}

function isParagraph({ localName, parentNode, children }: Element): boolean {
  if (localName === 'div') return children.some((child) => child.localName === 'br')
  return localName === 'pre' || localName === 'article' || (localName === 'p' && parentNode.localName !== 'li')
}
