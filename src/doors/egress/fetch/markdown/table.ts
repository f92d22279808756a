import { findElement, type PageElement, type PageNode } from './element.js'

/** A table that holds one of these elements only lays the page out, and so is written as plain blocks. */
const LAYOUT_ELEMENT = /^(?:table|pre|h1|h2|h3|form)$/
/** No cell spans past this column, which bounds the padding that a table can cause. Later cells are still kept. */
const MAX_COLUMNS = 64
/** Bounds one cell's span, since pages write a very large `colspan` to mean all columns. */
const MAX_COLSPAN = 32

export interface DataTable {
  /** The caption, and anything else that is in no cell. It is shown above the table, as a browser does. */
  outside: PageNode[]
  rows: PageElement[][]
}

/** Splits a table into rows of cells. It gives undefined for a table that only lays the page out. */
export function readTable(table: PageElement): DataTable | undefined {
  if (findElement(table, ({ name }) => LAYOUT_ELEMENT.test(name))) return undefined
  const found: DataTable = { outside: [], rows: [] }
  collect(table, found)
  return found.rows.length > 1 && found.rows.some((cells) => cells.length > 1) ? found : undefined
}

function collect(part: PageElement, found: DataTable): void {
  const cells: PageElement[] = []
  for (const child of part.children) {
    if (typeof child === 'string') found.outside.push(child)
    else if (part.name === 'tr' && /^t[dh]$/.test(child.name)) cells.push(child)
    else if (/^t(?:head|body|foot|r)$/.test(child.name)) collect(child, found)
    else found.outside.push(child)
  }
  if (cells.length > 0) found.rows.push(cells)
}

/** The table's lines in Markdown. The first row is its header. */
export function tableLines({ rows }: DataTable, markdownOf: (cell: PageElement) => string): string[] {
  const [first = [], ...rest] = grid(rows, markdownOf)
  const columns = rest.reduce((most, row) => Math.max(most, row.length), first.length)
  const header = Array.from({ length: columns }, (_, column) => first[column] ?? '')
  return [header, header.map(() => '---'), ...rest].map((row) => `| ${row.join(' | ')} |`)
}

/** The table's cells by row. A cell that spans is padded with empty ones, so that its neighbours keep their columns. */
function grid(rows: PageElement[][], markdownOf: (cell: PageElement) => string): string[][] {
  /** For each column, the first row that no cell above spans into. */
  const freeFrom: number[] = []
  return rows.map((cells, rowIndex) => {
    const line: string[] = []
    for (const cell of cells) {
      while ((freeFrom[line.length] ?? 0) > rowIndex) line.push('')
      const end = Math.min(line.length + Math.min(spanOf(cell, 'colspan'), MAX_COLSPAN), MAX_COLUMNS)
      for (let column = line.length; column < end; column++) freeFrom[column] = rowIndex + spanOf(cell, 'rowspan')
      line.push(markdownOf(cell).replaceAll('|', '\\|'))
      while (line.length < end) line.push('')
    }
    return line
  })
}

function spanOf(cell: PageElement, attribute: string): number {
  return Math.max(Number.parseInt(cell.attributes[attribute] ?? '', 10) || 1, 1)
}
