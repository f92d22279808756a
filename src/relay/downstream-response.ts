import type { Duplex } from 'node:stream'
import type { Draw, Outcome } from '../gate/draw.js'
import type { Refusal } from '../grants/refusal.js'
import type { ResponseHandler } from '../http/client/upstream-call.js'
import { type HeaderList, headerIn, without } from '../http/headers.js'
import type { HttpResponse } from '../http/message.js'
import { REFUSAL_HEADER, sendRefusal } from '../http/server/refusal-response.js'
import { addRateLimit } from './rate-limit-headers.js'
import { splice } from './splice.js'

/**
 * A response is written in pieces of this size, and gets about this far ahead of its client at most. So a pause also
 * stops a body that came in one chunk. The size is a round guess.
 */
const PIECE_BYTES = 256 * 2 ** 10

/**
 * Streams a response to the client, with backpressure, and counts its bytes against the draw. It is in one of three
 * states. While flowing, it writes each part at once. While paused, because bytes are being drawn or the client is
 * behind, `queue` is set and the parts wait there in order. Once `failure` is set, nothing more is written.
 */
export class DownstreamResponse implements ResponseHandler {
  private status: number | undefined
  private failure: Refusal | undefined
  /** How much of the body is still to be written. It is -1 if the length is unknown. */
  private remainingBytes = -1
  private queue: (() => void)[] | undefined
  /** Tells the upstream to send more. It is set while the upstream has been told to wait. */
  private resume: (() => void) | undefined
  private isAwaitingDrain = false

  /** `closed` is called once, when the client has all of the reply or is gone. */
  constructor(
    private readonly res: HttpResponse,
    private readonly draw: Draw | undefined,
    closed: () => void,
    private readonly progress?: { noteDelivered(bytes: number): void },
  ) {
    res.on('close', closed)
  }

  /** What became of the request, once the reply has closed. */
  outcome(sent: Outcome['sent']): Outcome {
    const { status, failure } = this
    if (failure !== undefined) return { sent, status, result: 'broken', code: failure.code }
    return { sent, status, result: this.res.ended || status === 101 ? 'ok' : 'cut' }
  }

  head(status: number, headers: HeaderList): void {
    if (this.failure !== undefined) return
    this.status = status
    const bodiless = status === 204 || status === 304 || this.res.request.method === 'HEAD'
    this.remainingBytes = bodiless ? 0 : Number(headerIn(headers, 'content-length') ?? -1)
    const covered = this.draw?.reserveBytes(this.remainingBytes) ?? true
    if (covered === true) this.writeHead(status, headers)
    else this.pauseUntil(covered, () => this.writeHead(status, headers))
  }

  data(chunk: Buffer, resume: () => void): boolean {
    if (this.queue !== undefined) this.queue.push(() => this.sendChunk(chunk))
    else if (this.sendChunk(chunk)) return true
    this.resume = resume
    return false
  }

  end(): void {
    if (this.queue !== undefined) this.queue.push(() => this.end())
    else if (this.failure === undefined && !this.res.ended) this.res.end()
  }

  fail(why: Refusal): void {
    if (this.failure !== undefined || this.res.flushed) return
    this.failure = why
    this.sendFailure(why.with({ details: { admitted: true } }))
  }

  protected sendFailure(why: Refusal): void {
    sendRefusal(this.res, why)
  }

  upgrade(headers: HeaderList, upstream: Duplex): void {
    const mayPass = this.draw?.reserveBytes(0) ?? true
    if (mayPass !== true) {
      mayPass.then((resumed) => (resumed && !this.res.closed ? this.upgrade(headers, upstream) : upstream.destroy()))
      return
    }
    this.status = 101
    splice(this.res.upgrade(this.headersForClient(headers)), upstream, this.draw)
  }

  private writeHead(status: number, headers: HeaderList): void {
    this.res.writeHead(status, this.headersForClient(headers))
    // The first chunk of a stream may be long in coming, so its head goes out now.
    if (this.remainingBytes === -1) this.res.flushHead()
  }

  private headersForClient(given: HeaderList): HeaderList {
    // The refusal header must mean that this gateway refused, so no upstream may send it.
    const headers = given.includes(REFUSAL_HEADER) ? without(given, (name) => name === REFUSAL_HEADER) : given
    if (this.draw !== undefined) addRateLimit(headers, this.draw.remaining)
    return headers
  }

  /** Writes a chunk once the client and the draw allow it. Returns whether the upstream may send more at once. */
  private sendChunk(chunk: Buffer): boolean {
    const { res } = this
    if (res.needsDrain && res.bufferedBytes >= PIECE_BYTES) {
      this.pauseUntil(new Promise((resolve) => res.onceDrained(() => resolve(true))), () => this.sendChunk(chunk))
      return false
    }
    if (chunk.length > PIECE_BYTES) {
      const rest = (): boolean => this.sendChunk(chunk.subarray(PIECE_BYTES))
      this.sendChunk(chunk.subarray(0, PIECE_BYTES))
      if (this.queue === undefined) return rest()
      this.queue.push(rest)
      return false
    }
    const counted = this.draw?.countBytes(chunk.length) ?? true
    if (counted === true) return this.write(chunk)
    this.pauseUntil(counted, () => this.write(chunk))
    return false
  }

  private write(chunk: Buffer): boolean {
    const { res } = this
    if (this.failure !== undefined) return false
    if (res.ended) return true
    if (chunk.length === this.remainingBytes) {
      res.end(chunk)
      return true
    }
    this.progress?.noteDelivered(chunk.length)
    if (this.remainingBytes > 0) this.remainingBytes -= chunk.length
    if (res.write(chunk)) return true
    if (!this.isAwaitingDrain) res.onceDrained(() => this.drained())
    this.isAwaitingDrain = true
    return false
  }

  private drained(): void {
    this.isAwaitingDrain = false
    this.resumeUpstream()
  }

  /** Holds back `next` and all that follows until `ready` resolves. False means that the request was aborted. */
  private pauseUntil(ready: Promise<boolean>, next: () => void): void {
    this.queue = [next]
    ready.then((mayContinue) => {
      if (!mayContinue || this.failure !== undefined) return
      const steps = this.queue ?? []
      let done = 0
      this.queue = undefined
      // Any step may pause the response again, and the remaining steps then go behind what it has queued.
      while (this.queue === undefined && done < steps.length) steps[done++]?.()
      this.requeue(steps.slice(done))
      if (!this.res.needsDrain) this.resumeUpstream()
    })
  }

  private requeue(steps: (() => void)[]): void {
    this.queue = this.queue?.concat(steps)
  }

  private resumeUpstream(): void {
    if (this.queue !== undefined) return
    const { resume } = this
    this.resume = undefined
    resume?.()
  }
}
