import { setFlagsFromString } from 'node:v8'
import { runInNewContext } from 'node:vm'

/** How many bytes of one body pass between collections, which bounds its dead buffers. The value is a round guess. */
const COLLECT_EVERY_BYTES = 4 * 2 ** 20

/** It is obtained at its first use, since a flag that is set while modules load slows the start. */
let collect: ((options: { type: 'minor' }) => void) | undefined

/**
 * Each read from a socket is a new buffer outside the heap. A long body makes next to no garbage in the heap, so V8
 * would let some 70 MB of such buffers pile up. Collecting the young generation now and then frees them. Without this,
 * a body of 1 GiB measured a peak of 195 MB resident against 171 MB, and took as long (Node 20).
 */
export class MinorGcTrigger {
  private bytes = 0

  add(bytes: number): void {
    this.bytes += bytes
    if (this.bytes < COLLECT_EVERY_BYTES) return
    this.bytes = 0
    setFlagsFromString('--expose-gc')
    collect ??= runInNewContext('gc')
    collect?.({ type: 'minor' })
  }
}
