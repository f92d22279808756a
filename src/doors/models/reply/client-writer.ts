import type { Draw } from '../../../gate/draw.js'
import type { HttpResponse } from '../../../http/message.js'

/**
 * Writes a reply to the client, with backpressure, and counts its bytes against the draw. Once the client has left, it
 * takes every chunk and drops it, so that the provider's reply is still read to its end.
 */
export class ClientWriter {
  /** Set while bytes wait to be counted. It resolves with false if the request has been aborted. */
  private counting: Promise<boolean> | undefined
  /** Tells the provider's connection to send more. It is set while that has been told to wait. */
  private resume: (() => void) | undefined
  private onClosed: (() => void) | undefined
  private readonly resumeUpstream = (): void => {
    const { resume } = this
    this.resume = undefined
    resume?.()
  }

  constructor(
    private readonly res: HttpResponse,
    private readonly draw: Draw,
  ) {
    res.on('close', () => {
      this.resumeUpstream()
      this.onClosed?.()
    })
  }

  /** Returns false to get no more chunks until it calls `resume`. */
  write(chunk: Buffer, resume: () => void): boolean {
    if (chunk.length === 0 || this.res.closed) return true
    const counted = this.count(chunk.length)
    if (counted === true && this.send(chunk)) return true
    this.resume = resume
    if (counted !== true) void counted.then((mayPass) => mayPass && this.send(chunk) && this.resumeUpstream())
    return false
  }

  /** Counts bytes after all those before them. A promise resolves with whether they may pass. */
  count(bytes: number): true | Promise<boolean> {
    const counted =
      this.counting?.then((mayPass) => mayPass && this.draw.countBytes(bytes)) ?? this.draw.countBytes(bytes)
    if (counted === true) return true
    this.counting = counted
    void counted.then((mayPass) => {
      if (mayPass && this.counting === counted) this.counting = undefined
    })
    return counted
  }

  /** Resolves when the client has all of the reply, or is gone. */
  closed(): Promise<void> | undefined {
    if (this.res.closed) return undefined
    return new Promise((resolve) => {
      this.onClosed = resolve
    })
  }

  private send(chunk: Buffer): boolean {
    const { res } = this
    if (res.closed || res.ended) return true
    const wasFull = res.needsDrain
    if (res.write(chunk) || res.closed) return true
    if (!wasFull) res.onceDrained(this.resumeUpstream)
    return false
  }
}
