import type { RequestBody } from '../http/message.js'

/** A request's body whose start can be read before a decision. It is then taken whole, start included, like any other. */
export class PeekedBody implements RequestBody {
  private readonly rest: AsyncIterator<Buffer>
  /** The first `heldBytes` of this are the bytes that have arrived. It doubles as it fills. */
  private held = Buffer.alloc(0)
  private heldBytes = 0
  private readBytes = 0
  private onStall: (() => void) | undefined
  private isTaken = false

  /** `reserve` is asked for the memory that the start takes, and returns false if there is none. */
  constructor(
    private readonly body: RequestBody,
    private readonly reserve: (bytes: number) => boolean,
  ) {
    this.rest = body.stream(() => this.onStall?.())[Symbol.asyncIterator]()
  }

  get length(): number | undefined {
    return this.body.length
  }

  get hasArrived(): boolean {
    return this.body.hasArrived
  }

  readAhead(): void {
    this.body.readAhead()
  }

  /** Gives the next bytes of the start. The result is undefined if the body ends or breaks off before them. */
  async read(length: number): Promise<Buffer | undefined> {
    while (this.heldBytes < this.readBytes + length) {
      const next = await this.rest.next().catch(() => undefined)
      if (next === undefined || next.done) return undefined
      const hasRoom = this.hold(next.value)
      if (!hasRoom) return undefined
    }
    this.readBytes += length
    return this.held.subarray(this.readBytes - length, this.readBytes)
  }

  async *stream(onStall: () => void): AsyncGenerator<Buffer> {
    this.isTaken = true
    this.onStall = onStall
    if (this.heldBytes > 0) yield this.held.subarray(0, this.heldBytes)
    yield* { [Symbol.asyncIterator]: () => this.rest }
  }

  receive(onChunk: (chunk: Buffer) => void, onEnd: () => void): () => void {
    let isStopped = false
    const pump = async (): Promise<void> => {
      for await (const chunk of this.stream(() => undefined)) if (!isStopped) onChunk(chunk)
      if (!isStopped) onEnd()
    }
    // The stream throws if the client leaves, and `onEnd` is then not owed.
    pump().catch(() => undefined)
    return () => {
      isStopped = true
    }
  }

  /** Reads and drops a body that nobody took, so that the client can finish sending and read its refusal. */
  dropIfUntaken(): void {
    const ignore = (): void => undefined
    if (!this.isTaken) this.receive(ignore, ignore)
  }

  /** Always keeps the chunk, since it is part of the body. Returns whether more may be read. */
  private hold(chunk: Buffer): boolean {
    const needed = this.heldBytes + chunk.length
    const growth = needed > this.held.length ? Math.max(needed, this.held.length * 2) - this.held.length : 0
    if (growth > 0) this.held = Buffer.concat([this.held], this.held.length + growth)
    this.heldBytes += chunk.copy(this.held, this.heldBytes)
    return growth === 0 || this.reserve(growth)
  }
}
