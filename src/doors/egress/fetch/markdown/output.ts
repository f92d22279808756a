import { pastLimit } from './element.js'

/** Bounds the Markdown of a page. Addresses and indentation can make it far longer than the page. A round guess. */
export const MAX_CHARACTERS = 16_000_000

/** What a list item, a quotation or a heading puts before its first line, and before each later one. */
interface LinePrefix {
  first: string
  later: string
  hasStarted: boolean
}

/** The signs round a span of text, such as `**`. A span that is `once` covers only the first line of its content. */
export interface SpanSigns {
  open: string
  close: string
  once?: boolean
}

interface Span extends SpanSigns {
  state: 'pending' | 'open' | 'ended'
}

/**
 * Collects Markdown in one pass. Spaces, line breaks, prefixes and opening signs are only noted until some text follows.
 * So an empty element leaves no trace, and a sign always touches its text.
 */
export class MarkdownOutput {
  private markdown = ''
  private readonly prefixes: LinePrefix[] = []
  private readonly spans: Span[] = []
  /** What separates the next text from the last. A later member of the union overrides an earlier one. */
  private gap: 'none' | 'space' | 'hard_break' | 'line' | 'paragraph' = 'none'

  get isAtLineStart(): boolean {
    return this.markdown === '' || (this.gap !== 'none' && this.gap !== 'space')
  }

  get length(): number {
    return this.markdown.length
  }

  toString(): string {
    return this.markdown
  }

  space(): void {
    if (this.gap === 'none') this.gap = 'space'
  }

  /** Breaks the line within a paragraph. Two in a row start a new paragraph. */
  hardBreak(): void {
    if (this.gap === 'hard_break') this.gap = 'paragraph'
    else if (!this.isAtLineStart) this.gap = 'hard_break'
  }

  newLine(): void {
    if (this.gap !== 'paragraph') this.gap = 'line'
  }

  newParagraph(): void {
    this.gap = 'paragraph'
  }

  /** Adds Markdown that has no line break. */
  write(markdown: string): void {
    if (this.isAtLineStart) this.startLine()
    else if (this.gap === 'space') this.markdown += ' '
    this.gap = 'none'
    for (const span of this.spans) {
      if (span.state !== 'pending') continue
      this.markdown += span.open
      span.state = 'open'
    }
    this.markdown += markdown
    if (this.markdown.length > MAX_CHARACTERS) throw pastLimit(MAX_CHARACTERS, 'characters')
  }

  /** Adds a paragraph of finished lines, such as code or a table, which no span may enclose. */
  writeLines(lines: string[]): void {
    this.closeSpans()
    const spans = this.spans.splice(0)
    this.newParagraph()
    for (const line of lines) {
      this.write(line)
      this.newLine()
    }
    this.newParagraph()
    this.spans.push(...spans)
  }

  withPrefix(first: string, later: string, writeContent: () => void): void {
    this.prefixes.push({ first, later, hasStarted: false })
    writeContent()
    this.prefixes.pop()
  }

  withSpan({ open, close, once }: SpanSigns, writeContent: () => void): void {
    const isRepeated = this.spans.some((outer) => outer.open === open && outer.state !== 'ended')
    const span: Span = { open, close, once, state: isRepeated ? 'ended' : 'pending' }
    this.spans.push(span)
    writeContent()
    this.spans.pop()
    if (span.state === 'open') this.markdown += close
  }

  private startLine(): void {
    this.closeSpans()
    if (this.markdown !== '') this.markdown += this.gap === 'hard_break' ? '  \n' : '\n'
    if (this.markdown !== '' && this.gap === 'paragraph') {
      const blank = this.prefixes.map(({ later, hasStarted }) => (hasStarted ? later : '')).join('')
      this.markdown += blank.includes('>') ? `${blank}\n` : '\n'
    }
    for (const prefix of this.prefixes) {
      this.markdown += prefix.hasStarted ? prefix.later : prefix.first
      prefix.hasStarted = true
    }
  }

  /** A span cannot cross lines, so it is closed at the end of each and opened again on the next. */
  private closeSpans(): void {
    for (const span of this.spans.toReversed()) {
      if (span.state !== 'open') continue
      this.markdown += span.close
      span.state = span.once ? 'ended' : 'pending'
    }
  }
}
