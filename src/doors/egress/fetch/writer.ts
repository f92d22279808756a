// Writes Markdown with Turndown, and adds rules for tables, preformatted text and links that enclose blocks.
import type { Element as PageElement } from '@mozilla/readability/JSDOMParser.js'
import TurndownService from 'turndown'

/** The parts of Turndown's own DOM that these rules use. The project compiles without the browser's types. */
interface Element {
  readonly nodeName: string
  readonly textContent: string
  readonly parentNode: Element
  readonly childNodes: ArrayLike<Element>
  readonly children: ArrayLike<Element>
  getElementsByTagName(name: string): ArrayLike<Element>
  getAttribute(name: string): string | null
}

/** A table that holds one of these elements only lays the page out, and so is written as plain blocks. */
const LAYOUT_ELEMENT = /^(?:TABLE|PRE|H1|H2|H3|FORM)$/
/** No cell spans past this column, which bounds the padding that a table can cause. Later cells are still kept. */
const MAX_COLUMNS = 64
/** Bounds one cell's span, since pages write a very large `colspan` to mean all columns. */
const MAX_COLSPAN = 32

const turndown = new TurndownService({ headingStyle: 'atx', bulletListMarker: '-' })
/** The Markdown of each cell and caption, which is cellMarkdown before its table is. */
const cellMarkdown = new WeakMap<Element, string>()

export function writeMarkdown(part: PageElement): string {
  return turndown.turndown(part.localName === 'h1' ? `<h1>${part.innerHTML}</h1>` : part.innerHTML)
}

export function escapeText(text: string): string {
  return turndown.escape(text)
}

export function oneLine(text: string): string {
  return text.replace(/\s{2,}|[^\S ]/g, ' ').trim()
}

turndown.addRule('struck out', { filter: ['s', 'del'], replacement: (content: string): string => `~~${content}~~` })

turndown.addRule('power', {
  // Without the caret, an exponent would read as another digit of its base.
  filter: (node: Element): boolean => node.nodeName === 'SUP' && /^[-−+]?\d+$/.test(node.textContent),
  replacement: (content: string): string => `^${content}`,
})

turndown.addRule('link', {
  filter: (node: Element): boolean => node.nodeName === 'A' && node.getAttribute('href') !== null,
  // A Markdown link cannot span blocks, so a link round several blocks is put on their first line.
  replacement(content: string, link: Element): string {
    const address = link
      .getAttribute('href')
      ?.replace(/[\\()<>]/g, '\\$&')
      .replaceAll(' ', '%20')
    if (/^\s*(?:```|\|)/.test(content)) return content
    return content.replace(/(#+ |- +|> )?(\S(?:.*\S)?)/, (_line, mark = '', first) => `${mark}[${first}](${address})`)
  },
})

turndown.addRule('preformatted', {
  filter: 'pre',
  replacement(_content: string, pre: Element): string {
    const classes = `${pre.getAttribute('class')} ${pre.getElementsByTagName('code')[0]?.getAttribute('class')}`
    const language = /\blang(?:uage)?-([\w+#-]+)/.exec(classes)?.[1] ?? ''
    const code = linesOf(pre).trimEnd()
    const longestRun = (code.match(/`+/g) ?? []).reduce((longest, run) => Math.max(longest, run.length), 2)
    const fence = '`'.repeat(longestRun + 1)
    return `\n\n${fence}${language}\n${code}\n${fence}\n\n`
  },
})

turndown.addRule('cell', {
  filter: ['td', 'th', 'caption'],
  replacement(content: string, cell: Element): string {
    cellMarkdown.set(cell, oneLine(content))
    return `\n\n${content}\n\n`
  },
})

turndown.addRule('table of data', {
  filter: 'table',
  replacement(content: string, table: Element): string {
    const parts = Array.from(table.getElementsByTagName('*'))
    const rows = parts.filter(({ nodeName }) => nodeName === 'TR')
    const hasGrid = rows.length > 1 && rows.some(({ children }) => children.length > 1)
    if (!hasGrid || parts.some(({ nodeName }) => LAYOUT_ELEMENT.test(nodeName))) return `\n\n${content}\n\n`
    const [first = [], ...rest] = grid(rows)
    const columns = rest.reduce((most, row) => Math.max(most, row.length), first.length)
    const header = Array.from({ length: columns }, (_, column) => first[column] ?? '')
    const lines = [header, header.map(() => '---'), ...rest].map((row) => `| ${row.join(' | ')} |`)
    const captions = parts.flatMap((part) => (part.nodeName === 'CAPTION' ? (cellMarkdown.get(part) ?? []) : []))
    return `\n\n${[...captions, lines.join('\n')].join('\n\n')}\n\n`
  },
})

/** Some highlighters put each line of code in a block of its own, with no line break. */
function linesOf(node: Element): string {
  if (node.nodeName === '#text') return node.textContent
  const text = Array.from(node.childNodes, linesOf).join('')
  return /^(?:DIV|P|LI|TR)$/.test(node.nodeName) && !text.endsWith('\n') ? `${text}\n` : text
}

/** The table's cells by row. A cell that spans is padded with empty ones, so that its neighbours keep their columns. */
function grid(rows: Element[]): string[][] {
  /** For each column, the first row that no cell above spans into. */
  const freeFrom: number[] = []
  return rows.map((row, rowIndex) => {
    const line: string[] = []
    for (const cell of Array.from(row.children)) {
      while ((freeFrom[line.length] ?? 0) > rowIndex) line.push('')
      const end = Math.min(line.length + Math.min(span(cell, 'colspan'), MAX_COLSPAN), MAX_COLUMNS)
      for (let column = line.length; column < end; column++) freeFrom[column] = rowIndex + span(cell, 'rowspan')
      line.push((cellMarkdown.get(cell) ?? '').replaceAll('|', '\\|'))
      while (line.length < end) line.push('')
    }
    return line
  })
}

function span(cell: Element, attribute: string): number {
  return Math.max(Number.parseInt(cell.getAttribute(attribute) ?? '', 10) || 1, 1)
}
