import { Readability } from '@mozilla/readability'
import type { Document, Element } from '@mozilla/readability/JSDOMParser.js'
import { readPage } from './page.js'
import { escapeText, oneLine, write } from './writer.js'

export interface Conversion {
  html: string
  url: string
  /** Keep menus, footers and sidebars too. */
  wholePage: boolean
}

export interface Readable {
  title: string | undefined
  markdown: string
}

/** An article with less of the page's text than this was probably a blurb beside a list, which is the real content. */
const MIN_ARTICLE_SHARE = 0.3
const MIN_PARAGRAPH = 140
const MIN_PROSE = 500
/** Readability's time grows faster than a page does, and so large a one is nearly all content. */
const MAX_ARTICLE_ELEMENTS = 40_000

export function toMarkdown({ html, url, wholePage }: Conversion): Readable {
  const { title, document } = readPage(html, url)
  // Readability takes the document apart as it reads, so where it finds too little the page is read again.
  const parts = wholePage ? [document.body] : (mainContent(document) ?? [regionOf(readPage(html, url).document)])
  const hasHeading = parts.some((part) => part.localName === 'h1' || headingIn(part))
  const heading = hasHeading || title === '' ? '' : `# ${escapeText(title)}`
  return { title: title || undefined, markdown: [heading, ...parts.map(write)].filter(Boolean).join('\n\n') }
}

function mainContent(document: Document): Element[] | undefined {
  const region = regionOf(document)
  const enough = lengthOf(region) * MIN_ARTICLE_SHARE
  const elements = document.body.getElementsByTagName('*')
  if (elements.length > MAX_ARTICLE_ELEMENTS || !hasProse(elements)) {
    const [only, another] = region.getElementsByTagName('article')
    return [only && !another && lengthOf(only) >= enough ? only : region]
  }
  // Readability would drop or demote the page's own heading.
  const heading = headingIn(region)
  heading?.remove()
  const article = new Readability(document, { keepClasses: true, serializer: (node: Element) => node }).parse()?.content
  if (!article || lengthOf(article) < enough) return undefined
  return heading ? [heading, article] : [article]
}

function regionOf({ body }: Document): Element {
  const main = body
    .getElementsByTagName('*')
    .find((one) => one.localName === 'main' || one.getAttribute('role') === 'main')
  return main && main.textContent.trim() !== '' ? main : body
}

/** An `h1` without text is a site's logo. */
function headingIn(element: Element): Element | undefined {
  return element.getElementsByTagName('h1').find((h1) => lengthOf(h1) > 0)
}

function lengthOf(element: Element): number {
  return oneLine(element.textContent).length
}

/** Readability looks for paragraphs, and spoils a page that has none. Its own test for that needs a fuller DOM. */
function hasProse(elements: Element[]): boolean {
  let prose = 0
  return elements.some((element) => {
    const length = isParagraph(element) ? element.textContent.trim().length : 0
    if (length >= MIN_PARAGRAPH) prose += length
    return prose >= MIN_PROSE
  })
}

function isParagraph({ localName, parentNode, children }: Element): boolean {
  if (localName === 'div') return children.some((child) => child.localName === 'br')
  return localName === 'pre' || localName === 'article' || (localName === 'p' && parentNode.localName !== 'li')
}
