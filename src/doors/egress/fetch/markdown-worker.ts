import { parentPort } from 'node:worker_threads'
import { type Conversion, toMarkdown } from './markdown.js'

// A page that makes this throw ends the worker, and the converter starts another.
parentPort?.on('message', (conversion: Conversion) => parentPort?.postMessage(toMarkdown(conversion)))
