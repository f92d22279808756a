// The entry point of a `Converter`'s worker process, which ends when its channel to the gateway closes.
import type { Conversion } from './converter.js'
import { toMarkdown } from './markdown/markdown.js'
import { pdfToMarkdown } from './pdf.js'

process.on('message', async (conversion: Conversion) => {
  try {
    const page = 'pdf' in conversion ? await pdfToMarkdown(conversion.pdf) : toMarkdown(conversion)
    process.send?.(page)
  } catch (error) {
    // The worker reports the failure and stays alive, since a new one would be slow to start.
    process.send?.({ failure: error instanceof RangeError ? error.message : 'it cannot be read' })
  }
})
