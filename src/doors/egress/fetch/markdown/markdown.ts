// Turns HTML into Markdown: `parse.ts` builds a light tree, `main-content.ts` picks the content out of it, and
// `writer.ts` writes that through `output.ts`.
import { findElement, type PageElement, textOf } from './element.js'
import { mainContent } from './main-content.js'
import { parsePage } from './parse.js'
import { MarkdownWriter } from './writer.js'

/** The reader is told what was left out once it is this many characters and this share of the text outside links. */
const MUCH_OMITTED = { characters: 1000, share: 0.25 }

export interface HtmlPage {
  html: string
  url: string
  /** Whether to keep menus, footers and sidebars too. */
  wholePage: boolean
}

export interface MarkdownPage {
  title: string | undefined
  markdown: string
  /** Tells the reader that much was left out. */
  note?: string | undefined
}

/** Converts a page, in the calling process. Throws a `RangeError` if the page is past a limit. */
export function toMarkdown({ html, url, wholePage }: HtmlPage): MarkdownPage {
  const { title, base, root } = parsePage(html)
  const { nodes, totalLength, omittedLength } = wholePage
    ? { nodes: [root], totalLength: 0, omittedLength: 0 }
    : mainContent(root)
  const content: PageElement = { ...root, children: nodes }
  // A heading without text is usually a logo.
  const hasHeading = findElement(content, (element) => element.name === 'h1' && textOf(element).trim() !== '')
  const baseUrl = URL.parse(base ?? '', url)
  const writer = new MarkdownWriter(baseUrl !== null && /^https?:$/.test(baseUrl.protocol) ? baseUrl.href : url)
  if (!hasHeading) writer.writeAll([{ ...root, name: 'h1', children: [title] }])
  writer.writeAll(nodes)
  return { title: title || undefined, markdown: writer.output.toString(), note: noteOn(omittedLength, totalLength) }
}

function noteOn(omittedLength: number, totalLength: number): string | undefined {
  if (omittedLength < Math.max(MUCH_OMITTED.characters, totalLength * MUCH_OMITTED.share)) return undefined
  const percent = Math.round((100 * omittedLength) / totalLength)
  return `${percent}% of the page's text was left out as menus, comments and the like. Set whole_page to get it all.`
}
