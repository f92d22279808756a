import { isProbablyReaderable, Readability } from '@mozilla/readability'
import { parseHTML } from 'linkedom'
import TurndownService from 'turndown'

/** The part of the DOM that we use. The project compiles without the browser's types. */
interface Element {
  readonly nodeName: string
  readonly textContent: string
  readonly innerHTML: string
  readonly children: ArrayLike<Element>
  closest(selector: string): Element | null
  querySelector(selector: string): Element | null
  querySelectorAll(selector: string): ArrayLike<Element>
  getAttribute(name: string): string | null
  getAttributeNames(): string[]
  setAttribute(name: string, value: string): void
  removeAttribute(name: string): void
  replaceWith(text: string): void
  remove(): void
}

type Document = Element & { body: Element }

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

const UNSEEN = [
  ...['script', 'style', 'template', 'noscript', 'svg', 'title', 'meta', 'link', 'base', 'select'],
  // React streams a page's content in hidden elements whose ids start so.
  ...['[hidden]:not([hidden="until-found"], [id^="S:"])', '[style*="display:none"]', '[style*="display: none"]'],
].join(',')
const LINK_SCHEMES = ['http:', 'https:', 'mailto:', 'tel:', 'ftp:']
/** An article with less of the page's text than this was probably a blurb beside a list, which is the real content. */
const MIN_ARTICLE_SHARE = 0.3

export function toMarkdown({ html, url, wholePage }: Conversion): Readable {
  const document = parse(html)
  const title = oneLine(all(document, 'title').find((one) => !one.closest('svg'))?.textContent ?? '')
  const base = resolve(document.querySelector('base[href]')?.getAttribute('href'), url) ?? url
  for (const element of all(document, UNSEEN)) element.remove()
  for (const lineBreak of all(document, 'pre br')) lineBreak.replaceWith('\n')
  for (const link of all(document, 'a')) makeAbsolute(link, 'href', base)
  for (const image of all(document, 'img')) makeAbsolute(image, 'src', base)

  const content = wholePage ? document.body.innerHTML : mainContent(document)
  const markdown = converter.turndown(content)
  const heading = title === '' || content.includes('<h1') ? '' : `# ${converter.escape(title)}\n\n`
  return { title: title || undefined, markdown: heading + markdown }
}

/** linkedom neither supplies the elements that HTML lets a page leave out, nor lowers the case of attribute names. */
function parse(html: string): Document {
  const content = html.replace(/<(?:\/?(?:html|head|body)|!doctype)(?:\s[^<>]*)?>/gi, '')
  const window: unknown = parseHTML(`<html><head></head><body>${content}</body></html>`)
  // The cast stands in for the browser's types, in which linkedom declares its own.
  const { document } = window as { document: Document }
  for (const element of all(document, 'a, img, base')) {
    for (const name of element.getAttributeNames().filter((one) => /^(?:href|src)$/i.test(one))) {
      const value = element.getAttribute(name) ?? ''
      element.removeAttribute(name)
      element.setAttribute(name.toLowerCase(), value)
    }
  }
  return document
}

function mainContent(document: Document): string {
  const main = document.querySelector('main, [role="main"]')
  const region = main && main.textContent.trim() !== '' ? main : document.body
  const plain = { html: region.innerHTML, length: oneLine(region.textContent).length }
  const isEnough = (text: string): boolean => oneLine(text).length >= plain.length * MIN_ARTICLE_SHARE
  if (!isProbablyReaderable(document)) {
    const [only, another] = all(region, 'article')
    return only && !another && isEnough(only.textContent) ? only.innerHTML : plain.html
  }

  // Readability drops or demotes the page's own heading, and takes the document apart as it reads.
  const heading = region.querySelector('h1')
  const headingHtml = heading ? `<h1>${heading.innerHTML}</h1>` : ''
  heading?.remove()
  const article = new Readability(document, { keepClasses: true }).parse()
  return article?.content && isEnough(article.textContent ?? '') ? headingHtml + article.content : plain.html
}

function makeAbsolute(element: Element, attribute: string, base: string): void {
  const address = resolve(element.getAttribute(attribute), base) ?? resolve(element.getAttribute('data-src'), base)
  if (address === undefined) element.removeAttribute(attribute)
  else element.setAttribute(attribute, address)
}

function resolve(reference: string | null | undefined, base: string): string | undefined {
  if (typeof reference !== 'string' || !URL.canParse(reference, base)) return undefined
  const url = new URL(reference, base)
  return LINK_SCHEMES.includes(url.protocol) ? url.href : undefined
}

function all(root: Element, selector: string): Element[] {
  return Array.from(root.querySelectorAll(selector))
}

function oneLine(text: string): string {
  return text.replace(/\s+/g, ' ').trim()
}

const converter = new TurndownService({ headingStyle: 'atx', codeBlockStyle: 'fenced', bulletListMarker: '-' })

converter.addRule('preformatted', {
  filter: 'pre',
  replacement(_content: string, pre: Element): string {
    const classes = `${pre.getAttribute('class')} ${pre.querySelector('code')?.getAttribute('class')}`
    const language = /\blang(?:uage)?-([\w+#-]+)/.exec(classes)?.[1] ?? ''
    const code = pre.textContent.trimEnd()
    const longestRun = (code.match(/`+/g) ?? []).reduce((longest, run) => Math.max(longest, run.length), 2)
    const fence = '`'.repeat(longestRun + 1)
    return `\n\n${fence}${language}\n${code}\n${fence}\n\n`
  },
})

converter.addRule('table of data', {
  // One that holds blocks only lays the page out, and reads better as those blocks.
  filter: (node: Element): boolean => node.nodeName === 'TABLE' && !node.querySelector('table, pre, h1, h2, h3, form'),
  replacement(content: string, table: Element): string {
    const rows = all(table, 'tr').map((row) => Array.from(row.children).flatMap(cells))
    const columns = rows.reduce((most, row) => Math.max(most, row.length), 0)
    const [first, ...rest] = rows
    if (!first || rest.length === 0 || columns < 2) return `\n\n${content}\n\n`
    const header = Array.from({ length: columns }, (_, column) => first[column] ?? '')
    const lines = [header, header.map(() => '---'), ...rest].map((row) => `| ${row.join(' | ')} |`)
    const caption = converter.escape(oneLine(table.querySelector('caption')?.textContent ?? ''))
    return `\n\n${caption}\n\n${lines.join('\n')}\n\n`
  },
})

/** A cell, and an empty one for each further column that it spans. */
function cells(cell: Element): string[] {
  const spanned = Math.min(Math.max(Math.trunc(Number(cell.getAttribute('colspan'))) || 1, 1), 32)
  return [oneLine(converter.turndown(cell)).replaceAll('|', '\\|'), ...Array<string>(spanned - 1).fill('')]
}
