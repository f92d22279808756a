// Writes Markdown in one walk of the tree that is already there. Converters that take HTML parse it a second time.
import type { Element, Text } from '@mozilla/readability/JSDOMParser.js'

/** What can stand between two pieces, from the narrowest. Where two gaps meet, the wider one stays. */
const GAPS = ['', ' ', '\n', '  \n', '\n\n']
const [NONE, SPACE, LINE, BREAK, PARAGRAPH] = [0, 1, 2, 3, 4]

/** Markdown with no white space at its ends, and the gaps that it needs there. */
interface Piece {
  before: number
  text: string
  after: number
}

const BLOCKS = new Set([
  ...['address', 'article', 'aside', 'caption', 'center', 'dd', 'details', 'dialog', 'div', 'dl', 'dt', 'fieldset'],
  ...['figcaption', 'figure', 'footer', 'form', 'header', 'hgroup', 'legend', 'main', 'nav', 'p', 'section'],
  ...['summary', 'td', 'th', 'tr'],
])
const EMPHASES = new Map(Object.entries({ b: '**', strong: '**', i: '_', em: '_', s: '~~', del: '~~', strike: '~~' }))
/** A table that holds one of these only lays the page out, and reads better as its blocks. */
const LAYOUT = /^(?:table|pre|h1|h2|h3|form)$/
/** Further cells are kept, but span nothing. */
const MAX_COLUMNS = 64
/** Pages write a large `colspan` for "all of them". */
const MAX_COLSPAN = 32

export function write(element: Element): string {
  return pieceOf(element).text
}

export function oneLine(text: string): string {
  return text.replace(/\s{2,}|[^\S ]/g, ' ').trim()
}

/** An underscore inside a word means nothing in Markdown, so `snake_case` stays as it is. */
export function escapeText(text: string): string {
  return text.replace(/[\\*`[\]]|(?<![a-z\d])_|_(?![a-z\d])|<(?=[a-z/!])|~(?=~)/gi, '\\$&')
}

function pieceOf(element: Element): Piece {
  const name = element.localName
  switch (name) {
    case 'br':
      return { before: NONE, text: '', after: BREAK }
    case 'hr':
      return block('* * *')
    case 'img':
      return { before: NONE, text: image(element), after: NONE }
    case 'pre':
      return block(fenced(element))
    case 'code':
      return code(element)
    case 'table':
      return block(table(element) ?? contentOf(element).text)
    case 'ul':
    case 'ol':
    case 'menu':
      return list(element)
    case 'li':
      return item(element, '- ')
    default:
      return around(element, contentOf(element))
  }
}

/** For an element that only marks its content. */
function around(element: Element, content: Piece): Piece {
  const name = element.localName
  const { before, text, after } = content
  if (BLOCKS.has(name)) return block(text)
  if (name === 'a') return { before, text: link(element, text), after }
  if (text === '') return content
  if (/^h[1-6]$/.test(name)) return block(`${'#'.repeat(Number(name[1]))} ${oneLine(text)}`)
  if (name === 'blockquote') return block(`> ${text.replaceAll('\n', '\n> ')}`)
  // Without the mark, a power would read as another digit.
  if (name === 'sup' && /^[-−+]?\d+$/.test(text)) return { before, text: `^${text}`, after }
  const mark = EMPHASES.get(name)
  return mark === undefined || text.includes('\n') ? content : { before, text: mark + text + mark, after }
}

function contentOf(parent: Element, pieceOfChild = pieceOf): Piece {
  const content = { before: NONE, text: '', after: NONE }
  for (const child of parent.childNodes) {
    const startsLine = content.text === '' || content.after >= LINE
    const { before, text, after } = child.localName === null ? words(child, startsLine) : pieceOfChild(child)
    const gap = Math.max(content.after, before)
    if (text === '') {
      content.after = gap === BREAK && after === BREAK ? PARAGRAPH : Math.max(gap, after)
      continue
    }
    if (content.text === '') content.before = gap
    else content.text += GAPS[gap]
    content.text += text
    content.after = after
  }
  return content
}

function block(text: string): Piece {
  return { before: PARAGRAPH, text, after: PARAGRAPH }
}

/** `text`, with the gaps that `source` has at its ends. */
function spacedAs(source: string, text: string): Piece {
  return { before: /^\s/.test(source) ? SPACE : NONE, text, after: /\s/.test(source.slice(-1)) ? SPACE : NONE }
}

function words({ textContent }: Text, startsLine: boolean): Piece {
  const text = escapeText(oneLine(textContent))
  const plain = startsLine ? text.replace(/^(?=[>=]|--|(?:[-+]|#+) )|(?<=^\d{1,9})(?=[.)] )/, '\\') : text
  return spacedAs(textContent, plain)
}

/** A link cannot span blocks, so of a card or the like it takes the first line. */
function link(element: Element, text: string): string {
  const address = element.getAttribute('href')
  const label = text || escapeText(oneLine(element.getAttribute('title') ?? ''))
  if (address === undefined || label === '' || /^(?:```|\|)/.test(label)) return text
  return label.replace(/^(#+ |- |> )?(.*\S)/, (_line, mark = '', first) => `${mark}[${first}](${destination(address)})`)
}

function image(element: Element): string {
  const address = element.getAttribute('src')
  const label = escapeText(oneLine(element.getAttribute('alt') || element.getAttribute('title') || ''))
  return address === undefined ? label : `![${label}](${destination(address)})`
}

function destination(address: string): string {
  return address.replace(/[\\()<>]/g, '\\$&').replace(/\s/g, encodeURIComponent)
}

function code(element: Element): Piece {
  if (element.getElementsByTagName('pre').length > 0) return contentOf(element)
  const source = element.textContent
  const text = oneLine(source)
  const ticks = ticksAround(text, 1)
  const pad = ticks.length > 1 ? ' ' : ''
  return spacedAs(source, text && ticks + pad + text + pad + ticks)
}

function fenced(pre: Element): string {
  const classes = `${pre.getAttribute('class')} ${pre.getElementsByTagName('code')[0]?.getAttribute('class')}`
  const language = /\blang(?:uage)?-([\w+#-]+)/.exec(classes)?.[1] ?? ''
  const text = linesOf(pre).replace(/\r\n?/g, '\n').replace(/^\n/, '').trimEnd()
  const fence = ticksAround(text, 3)
  return text && `${fence}${language}\n${text}\n${fence}`
}

/** Some highlighters put each line of code in a block of its own, with no line break. */
function linesOf(node: Element | Text): string {
  if (node.localName === null) return node.textContent
  const text = node.childNodes.map(linesOf).join('')
  return (BLOCKS.has(node.localName) || node.localName === 'li') && !text.endsWith('\n') ? `${text}\n` : text
}

function ticksAround(text: string, least: number): string {
  let count = least
  for (const [run] of text.matchAll(/`+/g)) count = Math.max(count, run.length + 1)
  return '`'.repeat(count)
}

function list(element: Element): Piece {
  const start = Number.parseInt(element.getAttribute('start') ?? '', 10)
  let number = Number.isSafeInteger(start) ? start : 1
  const marker = (): string => (element.localName === 'ol' ? `${number++}. ` : '- ')
  const { text } = contentOf(element, (child) => (child.localName === 'li' ? item(child, marker()) : pieceOf(child)))
  return { before: element.parentNode.localName === 'li' ? LINE : PARAGRAPH, text, after: PARAGRAPH }
}

function item(element: Element, marker: string): Piece {
  const { text } = contentOf(element)
  const indented = text.replace(/\n(?!\n)/g, `\n${' '.repeat(marker.length)}`)
  return { before: LINE, text: text && marker + indented, after: LINE }
}

/** Undefined unless it is a table of data. */
function table(element: Element): string | undefined {
  const parts = element.getElementsByTagName('*')
  const rows = parts.filter(({ localName }) => localName === 'tr')
  const hasGrid = rows.length > 1 && rows.some(({ children }) => children.length > 1)
  if (!hasGrid || parts.some(({ localName }) => LAYOUT.test(localName))) return undefined
  const [first = [], ...rest] = grid(rows)
  const columns = rest.reduce((most, row) => Math.max(most, row.length), first.length)
  const header = Array.from({ length: columns }, (_, column) => first[column] ?? '')
  const lines = [header, header.map(() => '---'), ...rest].map((row) => `| ${row.join(' | ')} |`).join('\n')
  // The caption, and whatever else stands outside the cells, goes above.
  const outside = (part: Element): Piece => {
    if (part.localName === 'tr') return contentOf(part, () => block(''))
    return part.getElementsByTagName('tr').length > 0 ? contentOf(part, outside) : pieceOf(part)
  }
  const above = contentOf(element, outside).text
  return above === '' ? lines : `${above}\n\n${lines}`
}

/** A cell leaves the further places that it spans empty, so that its neighbours stay in their columns. */
function grid(rows: Element[]): string[][] {
  /** By column, the first row that no cell above reaches. */
  const freeFrom: number[] = []
  return rows.map((row, y) => {
    const line: string[] = []
    for (const cell of row.children) {
      while ((freeFrom[line.length] ?? 0) > y) line.push('')
      const end = Math.min(line.length + Math.min(span(cell, 'colspan'), MAX_COLSPAN), MAX_COLUMNS)
      for (let x = line.length; x < end; x++) freeFrom[x] = y + span(cell, 'rowspan')
      line.push(oneLine(write(cell)).replaceAll('|', '\\|'))
      while (line.length < end) line.push('')
    }
    return line
  })
}

function span(cell: Element, attribute: string): number {
  return Math.max(Number.parseInt(cell.getAttribute(attribute) ?? '', 10) || 1, 1)
}
