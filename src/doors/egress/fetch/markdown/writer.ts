import {
  BLOCK_ELEMENTS,
  findElement,
  isHeading,
  oneLine,
  type PageElement,
  type PageNode,
  pastLimit,
  textOf,
} from './element.js'
import { MAX_CHARACTERS, MarkdownOutput, type SpanSigns } from './output.js'
import { type DataTable, readTable, tableLines } from './table.js'

const LINK_SCHEME = /^(?:https?|mailto|tel|ftp):/
const BOLD: SpanSigns = { open: '**', close: '**' }
const ITALIC: SpanSigns = { open: '_', close: '_' }
const STRUCK_OUT: SpanSigns = { open: '~~', close: '~~' }
const SPANS = new Map(Object.entries({ b: BOLD, strong: BOLD, i: ITALIC, em: ITALIC, s: STRUCK_OUT, del: STRUCK_OUT }))

/** Writes a page's nodes as Markdown, with absolute addresses. Throws a `RangeError` if the result is too long. */
export class MarkdownWriter {
  readonly output = new MarkdownOutput()
  /** The number of the next item of the list being written. It is undefined in a list of bullets. */
  private itemNumber: number | undefined

  constructor(private readonly baseUrl: string) {}

  writeAll(nodes: readonly PageNode[]): void {
    for (const node of nodes) {
      if (typeof node === 'string') this.writeText(node)
      else if (BLOCK_ELEMENTS.has(node.name)) this.writeBlock(node)
      else this.writeInline(node)
    }
  }

  private writeText(text: string): void {
    const { output } = this
    const words = text.trim()
    if (text[0] !== words[0]) output.space()
    if (words === '') return
    output.write(output.isAtLineStart ? escapeLineStart(escapeText(words)) : escapeText(words))
    if (text.at(-1) !== words.at(-1)) output.space()
  }

  private writeBlock(element: PageElement): void {
    const { output } = this
    const { name, children, parent } = element
    const isInList = name === 'li' || (parent?.name === 'li' && (name === 'ul' || name === 'ol'))
    if (isInList) output.newLine()
    else output.newParagraph()

    const table = name === 'table' ? readTable(element) : undefined
    if (table !== undefined) this.writeTable(table)
    else if (name === 'pre') output.writeLines(fencedCode(element))
    else if (name === 'hr') output.writeLines(['* * *'])
    else if (name === 'ul' || name === 'ol') this.writeList(element)
    else if (name === 'li') this.writeItem(element)
    else if (name === 'blockquote') output.withPrefix('> ', '> ', () => this.writeAll(children))
    else if (isHeading(element)) output.withPrefix(`${'#'.repeat(Number(name[1]))} `, '', () => this.writeAll(children))
    else this.writeAll(children)

    if (isInList) output.newLine()
    else output.newParagraph()
  }

  private writeList({ name, attributes, children }: PageElement): void {
    const outerNumber = this.itemNumber
    const start = Number(/^-?\d{1,9}$/.exec(attributes.start ?? '')?.[0] ?? 1)
    this.itemNumber = name === 'ol' ? start : undefined
    this.writeAll(children)
    this.itemNumber = outerNumber
  }

  private writeItem({ children }: PageElement): void {
    const marker = this.itemNumber === undefined ? '-   ' : `${this.itemNumber++}.  `
    this.output.withPrefix(marker, ' '.repeat(marker.length), () => this.writeAll(children))
  }

  private writeTable(table: DataTable): void {
    this.writeAll(table.outside)
    let characters = this.output.length
    const lines = tableLines(table, ({ children }) => {
      const cell = new MarkdownWriter(this.baseUrl)
      cell.writeAll(children)
      characters += cell.output.length
      if (characters > MAX_CHARACTERS) throw pastLimit(MAX_CHARACTERS, 'characters')
      return oneLine(cell.output.toString())
    })
    this.output.writeLines(lines)
  }

  private writeInline(element: PageElement): void {
    const { output } = this
    const { name, attributes, children } = element
    const signs = name === 'a' ? this.linkTo(attributes.href) : SPANS.get(name)
    if (signs !== undefined) output.withSpan(signs, () => this.writeAll(children))
    else if (name === 'br') output.hardBreak()
    else if (name === 'img') this.writeImage(element)
    else if (name === 'code' && !findElement(element, ({ name }) => name === 'pre')) this.writeCode(textOf(element))
    // Without the caret, an exponent would read as another digit of its base.
    else if (name === 'sup' && isNumber(element)) output.write(`^${children[0]}`)
    else this.writeAll(children)
  }

  private writeImage({ attributes }: PageElement): void {
    const address = this.resolve(sourceOf(attributes))
    if (address !== undefined) this.output.write(`![${escapeText(oneLine(attributes.alt ?? ''))}](${address})`)
  }

  private writeCode(text: string): void {
    const code = oneLine(text)
    const fence = fenceFor(code, 1)
    const padding = code.startsWith('`') || code.endsWith('`') ? ' ' : ''
    if (/^\s/.test(text)) this.output.space()
    if (code !== '') this.output.write(fence + padding + code + padding + fence)
    if (/\s$/.test(text)) this.output.space()
  }

  private linkTo(reference: string | undefined): SpanSigns | undefined {
    const address = this.resolve(reference)
    return address === undefined ? undefined : { open: '[', close: `](${address})`, once: true }
  }

  /** An absolute address, escaped for Markdown. It is undefined for one that leads nowhere, such as a script. */
  private resolve(reference: string | undefined): string | undefined {
    const address = reference === undefined ? undefined : URL.parse(reference, this.baseUrl)?.href
    if (address === undefined || !LINK_SCHEME.test(address)) return undefined
    return address.replace(/[\\()<>]/g, '\\$&').replaceAll(' ', '%20')
  }
}

function escapeText(text: string): string {
  return text.replace(/[\\*_`[\]]/g, '\\$&')
}

/** Keeps a line from reading as a heading, a list item, a quotation or a fence. */
function escapeLineStart(text: string): string {
  return text.replace(/^(?:[-=>]|\+ |#{1,6} |~~~)/, '\\$&').replace(/^(\d+)\. /, '$1\\. ')
}

function fencedCode(pre: PageElement): string[] {
  const classes = `${pre.attributes.class} ${findElement(pre, ({ name }) => name === 'code')?.attributes.class}`
  const language = /\blang(?:uage)?-([\w+#-]+)/.exec(classes)?.[1] ?? ''
  // HTML ignores a line break that directly follows `<pre>`.
  const code = textOf(pre)
    .replace(/^\r?\n/, '')
    .trimEnd()
  const fence = fenceFor(code, 3)
  return code === '' ? [] : [fence + language, ...code.split(/\r?\n/), fence]
}

/** A run of backticks that is longer than any in the code. */
function fenceFor(code: string, minLength: number): string {
  return '`'.repeat((code.match(/`+/g) ?? []).reduce((length, run) => Math.max(length, run.length + 1), minLength))
}

function isNumber({ children: [first, second] }: PageElement): boolean {
  return typeof first === 'string' && second === undefined && /^[-−+]?\d+$/.test(first)
}

/** A picture's address. One that a script loads has only a placeholder in `src`. */
function sourceOf(image: PageElement['attributes']): string | undefined {
  const source = image['data-src'] || image['data-lazy-src'] || image['data-original'] || image.src
  return source || /^\s*([^\s,]+)/.exec(image['data-srcset'] ?? image.srcset ?? '')?.[1]
}
