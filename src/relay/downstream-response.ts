import type { Duplex } from 'node:stream'
import type { Draw, Outcome } from '../gate/draw.js'
import type { Refusal } from '../grants/refusal.js'
import type { ResponseHandler } from '../http/client/upstream-call.js'
import { type HeaderList, headerIn, without } from '../http/headers.js'
import type { HttpResponse } from '../http/message.js'
import { REFUSAL_HEADER, sendRefusal } from '../http/server/refusal-response.js'
import { addRateLimit } from './rate-limit-headers.js'
import { splice } from './splice.js'

/** A reply gets at most about this far ahead of its client, so that a pause also stops a body that is already whole. */
const PIECE_BYTES = 256 * 2 ** 10

/** Streams a reply to the client, with backpressure, counting its bytes against the draw. */
export class DownstreamResponse implements ResponseHandler {
  private status: number | undefined
  private failure: Refusal | undefined
  /** Of a body of known length. */
  private bytesToCome = -1
  /** While bytes are being drawn or paused, or the client is behind, all that follows waits here, in order. */
  private waiting: (() => void)[] | undefined
  private resume: (() => void) | undefined
  private spliced = false
  private isAwaitingDrain = false

  /** `closed` is called once, when the client has all of the reply or is gone. */
  constructor(
    private readonly res: HttpResponse,
    private readonly draw: Draw | undefined,
    closed: () => void,
  ) {
    res.on('close', closed)
  }

  /** What became of the request, once the reply has closed. */
  outcome(sent: Outcome['sent']): Outcome {
    const { status, failure } = this
    if (failure !== undefined) return { sent, status, result: 'broken', code: failure.code }
    return { sent, status, result: this.res.ended || this.spliced ? 'ok' : 'cut' }
  }

  head(status: number, headers: HeaderList): void {
    if (this.failure !== undefined) return
    this.status = status
    const bodiless = status === 204 || status === 304 || this.res.request.method === 'HEAD'
    this.bytesToCome = bodiless ? 0 : Number(headerIn(headers, 'content-length') ?? -1)
    const covered = this.draw?.reserveBytes(this.bytesToCome) ?? true
    if (covered === true) this.writeHead(status, headers)
    else this.after(covered, () => this.writeHead(status, headers))
  }

  data(chunk: Buffer, resume: () => void): boolean {
    if (this.waiting !== undefined) this.waiting.push(() => this.offer(chunk))
    else if (this.offer(chunk)) return true
    this.resume = resume
    return false
  }

  end(): void {
    if (this.waiting !== undefined) this.waiting.push(() => this.end())
    else if (this.failure === undefined && !this.res.ended) this.res.end()
  }

  fail(why: Refusal): void {
    if (this.failure !== undefined || this.res.flushed) return
    this.failure = why
    sendRefusal(this.res, why.with({ details: { admitted: true } }))
  }

  upgrade(headers: HeaderList, upstream: Duplex): void {
    const mayPass = this.draw?.reserveBytes(0) ?? true
    if (mayPass !== true) {
      mayPass.then((resumed) => (resumed && !this.res.closed ? this.upgrade(headers, upstream) : upstream.destroy()))
      return
    }
    this.status = 101
    this.spliced = true
    splice(this.res.upgrade(this.headersForClient(headers)), upstream, this.draw)
  }

  private writeHead(status: number, headers: HeaderList): void {
    this.res.writeHead(status, this.headersForClient(headers))
    // The first chunk of a stream may be long in coming, so its head goes out now.
    if (this.bytesToCome === -1) this.res.flushHead()
  }

  private headersForClient(given: HeaderList): HeaderList {
    // That header must mean that this gateway refused, so no origin may send it.
    const headers = given.includes(REFUSAL_HEADER) ? without(given, (name) => name === REFUSAL_HEADER) : given
    if (this.draw !== undefined) addRateLimit(headers, this.draw.remaining)
    return headers
  }

  private offer(chunk: Buffer): boolean {
    const { res } = this
    if (res.needsDrain && res.bufferedBytes >= PIECE_BYTES) {
      this.after(new Promise((resolve) => res.onceDrained(() => resolve(true))), () => this.offer(chunk))
      return false
    }
    if (chunk.length > PIECE_BYTES) {
      const rest = (): boolean => this.offer(chunk.subarray(PIECE_BYTES))
      this.offer(chunk.subarray(0, PIECE_BYTES))
      if (this.waiting === undefined) return rest()
      this.waiting.push(rest)
      return false
    }
    const taken = this.draw?.countBytes(chunk.length) ?? true
    if (taken === true) return this.write(chunk)
    this.after(taken, () => this.write(chunk))
    return false
  }

  private write(chunk: Buffer): boolean {
    const { res } = this
    if (this.failure !== undefined) return false
    if (res.ended) return true
    if (chunk.length === this.bytesToCome) {
      res.end(chunk)
      return true
    }
    if (this.bytesToCome > 0) this.bytesToCome -= chunk.length
    if (res.write(chunk)) return true
    if (!this.isAwaitingDrain) res.onceDrained(() => this.drained())
    this.isAwaitingDrain = true
    return false
  }

  private drained(): void {
    this.isAwaitingDrain = false
    this.flow()
  }

  private after(drawn: Promise<boolean>, next: () => void): void {
    this.waiting = [next]
    drawn.then((enough) => {
      if (!enough || this.failure !== undefined) return
      const queue = this.waiting ?? []
      let done = 0
      this.waiting = undefined
      while (this.waiting === undefined && done < queue.length) queue[done++]?.()
      this.holdOver(queue.slice(done))
      if (!this.res.needsDrain) this.flow()
    })
  }

  private holdOver(rest: (() => void)[]): void {
    this.waiting = this.waiting?.concat(rest)
  }

  private flow(): void {
    if (this.waiting !== undefined) return
    const { resume } = this
    this.resume = undefined
    resume?.()
  }
}
