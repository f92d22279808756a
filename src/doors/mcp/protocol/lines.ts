import type { Readable } from 'node:stream'

const LF = 0x0a

/**
 * Calls back with each line of a stream. A line longer than the limit is dropped as it arrives, which `readline`
 * cannot do. A line waits outside the heap until it ends, and after each read `unfinished` is told its size so far.
 */
export function readLines(
  stream: Readable,
  limit: number,
  line: (text: string) => void,
  tooLong: () => void,
  unfinished?: (bytes: number) => void,
): void {
  const pieces: Buffer[] = []
  let bytes = 0
  let dropping = false

  function append(piece: Buffer): void {
    if (dropping || piece.length === 0) return
    pieces.push(piece)
    bytes += piece.length
    if (bytes <= limit) return
    pieces.length = 0
    bytes = 0
    dropping = true
    tooLong()
  }

  function finish(): void {
    const text = Buffer.concat(pieces.splice(0)).toString().trim()
    bytes = 0
    dropping = false
    if (text !== '') line(text)
  }

  stream.on('data', (chunk: Buffer) => {
    let start = 0
    for (let end = chunk.indexOf(LF); end !== -1; end = chunk.indexOf(LF, start)) {
      append(chunk.subarray(start, end))
      finish()
      start = end + 1
    }
    append(chunk.subarray(start))
    unfinished?.(bytes)
  })
  stream.on('end', finish)
}
