import type { Readable } from 'node:stream'

const LF = 0x0a

/**
 * Calls `onLine` with each line of a stream. A line longer than `maxBytes` is dropped as it arrives, which `readline`
 * cannot do. An unfinished line is kept outside the heap, and `onPartial` gets its size so far after each read.
 */
export function readLines(
  stream: Readable,
  maxBytes: number,
  onLine: (text: string) => void,
  onTooLong: () => void,
  onPartial?: (bytes: number) => void,
): void {
  const pieces: Buffer[] = []
  let bytes = 0
  let dropping = false

  function append(piece: Buffer): void {
    if (dropping || piece.length === 0) return
    pieces.push(piece)
    bytes += piece.length
    if (bytes <= maxBytes) return
    pieces.length = 0
    bytes = 0
    dropping = true
    onTooLong()
  }

  function finish(): void {
    const text = Buffer.concat(pieces.splice(0)).toString().trim()
    bytes = 0
    dropping = false
    if (text !== '') onLine(text)
  }

  stream.on('data', (chunk: Buffer) => {
    let start = 0
    for (let end = chunk.indexOf(LF); end !== -1; end = chunk.indexOf(LF, start)) {
      append(chunk.subarray(start, end))
      finish()
      start = end + 1
    }
    append(chunk.subarray(start))
    onPartial?.(bytes)
  })
  stream.on('end', finish)
}
