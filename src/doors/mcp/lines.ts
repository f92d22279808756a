import type { Readable } from 'node:stream'

/**
 * Calls back with each line of a stream. A line longer than the limit is dropped as it arrives, which `readline`
 * cannot do. Only new text is searched for the line's end, so a long line costs no more than its length.
 */
export function readLines(stream: Readable, limit: number, line: (text: string) => void, tooLong: () => void): void {
  let partial = ''
  let dropping = false

  function append(text: string): void {
    if (dropping) return
    partial += text
    if (partial.length <= limit) return
    partial = ''
    dropping = true
    tooLong()
  }

  function finish(): void {
    const text = partial.trim()
    partial = ''
    dropping = false
    if (text !== '') line(text)
  }

  stream.setEncoding('utf8')
  stream.on('data', (chunk: string) => {
    let start = 0
    for (let end = chunk.indexOf('\n'); end !== -1; end = chunk.indexOf('\n', start)) {
      append(chunk.slice(start, end))
      finish()
      start = end + 1
    }
    append(chunk.slice(start))
  })
  stream.on('end', finish)
}
