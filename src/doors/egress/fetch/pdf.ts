import type { MarkdownPage } from './markdown/markdown.js'

/** Reading stops at the first of these limits. The time leaves room before the worker is stopped. All are round guesses. */
const MAX_PAGES = 1000
const MAX_CHARACTERS = 4_000_000
const MAX_READING_MS = 7000

/** Gives a PDF's text, with a heading for each page. Throws a `RangeError` that says why, if it cannot be read. */
export async function pdfToMarkdown(bytes: Uint8Array): Promise<MarkdownPage> {
  const deadline = performance.now() + MAX_READING_MS
  const { getDocumentProxy } = await import('unpdf')
  const pdf = await getDocumentProxy(new Uint8Array(bytes), { verbosity: 0 }).catch((error: Error) => {
    if (error.name === 'PasswordException') throw new RangeError('it needs a password')
    throw error.name === 'InvalidPDFException' ? new RangeError('it is a damaged PDF') : error
  })
  try {
    const pages: string[] = []
    let characters = 0
    const lastPage = Math.min(pdf.numPages, MAX_PAGES)
    while (pages.length < lastPage && characters < MAX_CHARACTERS && performance.now() < deadline) {
      const page = await pdf.getPage(pages.length + 1)
      const { items } = await page.getTextContent()
      const pieces = items.map((item) => ('str' in item ? item.str + (item.hasEOL ? '\n' : '') : ''))
      const text = pieces.join('').trim()
      page.cleanup()
      pages.push(text)
      characters += text.length
    }
    const { info } = await pdf.getMetadata()
    const title = 'Title' in info && typeof info.Title === 'string' ? info.Title.trim() : ''
    const markdown = pages.map((text, index) => `## Page ${index + 1}\n\n${text}`.trimEnd()).join('\n\n')
    return { title: title || undefined, markdown, note: noteOn(pages, pdf.numPages) }
  } finally {
    await pdf.loadingTask.destroy()
  }
}

function noteOn(pages: string[], pageCount: number): string | undefined {
  if (pages.length < pageCount) return `Only the first ${pages.length} of the PDF's ${pageCount} pages could be read.`
  const blankCount = pages.filter((text) => text === '').length
  if (blankCount * 2 <= pageCount) return undefined
  return `${blankCount} of the PDF's ${pageCount} pages have no text. They may be scanned pictures, which are not read.`
}
