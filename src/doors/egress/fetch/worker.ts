// The process that a `Converter` starts. It ends when its channel closes.
import { type Conversion, toMarkdown } from './markdown.js'

process.on('message', (conversion: Conversion) => {
  try {
    process.send?.(toMarkdown(conversion))
  } catch (error) {
    // Another worker would take longer to start than this took to find out.
    process.send?.({ failure: error instanceof RangeError ? error.message : 'its markup cannot be read' })
  }
})
