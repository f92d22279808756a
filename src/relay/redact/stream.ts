import { replacementOf, type SpellingSearch } from '../../redaction/spelling-search.js'
import { markerWithin } from '../../redaction/spellings.js'

const NOTHING = Buffer.alloc(0)

/** What a mask looks for, and whom it tells. */
export interface Sought {
  /** Finds secrets in a text that has a character for each byte. It can change while a stream is open. */
  search(): SpellingSearch
  /** Is called before the bytes in which a secret was overwritten are passed on. */
  found(): void
}

/**
 * Overwrites secrets in a stream of bytes, wherever it is cut into chunks. The length stays the same, so a reply keeps
 * its `Content-Length`. Only an end that could be the start of a secret is held back, so a whole event never waits.
 */
export class StreamRedactor {
  /** What is held back, as it came and as it will be shown: it may overlap a secret that is already complete. */
  private held = ''
  private heldShown: Buffer = NOTHING

  constructor(private readonly sought: Sought) {}

  /** Gives what can be passed on now. With `last`, that is everything. */
  next(chunk: Buffer, last: boolean): Buffer {
    const search = this.sought.search()
    const text = this.held + chunk.toString('latin1')
    const matches = search.matches(text)
    const shown = this.held === '' && matches.length === 0 ? chunk : Buffer.concat([this.heldShown, chunk])
    for (const match of matches) {
      const { start, end, spelling } = match
      const replacement = spelling.isEncoded ? replacementOf(text, match) : markerWithin(end - start)
      // Decoders skip the spaces that make up for escapes in base64.
      shown.fill(spelling.isEncoded ? ' ' : '*', start, end)
      shown.write(replacement, start, end - start, 'latin1')
    }
    if (matches.length > 0) this.sought.found()
    const end = last ? text.length : search.startOfUnfinished(text)
    this.held = text.slice(end)
    this.heldShown = end === text.length ? NOTHING : shown.subarray(end)
    return end === text.length ? shown : shown.subarray(0, end)
  }
}
