// The entry point of a `Converter`'s worker process, which ends when its channel to the gateway closes.
import { type Conversion, toMarkdown } from './markdown.js'

process.on('message', (conversion: Conversion) => {
  try {
    process.send?.(toMarkdown(conversion))
  } catch (error) {
    // The worker reports the failure and stays alive, since a new one would be slow to start.
    process.send?.({ failure: error instanceof RangeError ? error.message : 'its markup cannot be read' })
  }
})
