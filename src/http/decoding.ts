import type { Transform } from 'node:stream'
import { Refusal } from '../grants/refusal.js'
import type { HeaderList } from './headers.js'
import type { Sink } from './transfer.js'

export function corruptCoding(): Refusal {
  return new Refusal('upstream_failed', "The reply's content coding is corrupt, or it unpacks to too much.")
}

/** Undoes a content coding that the origin used though the caller did not offer it. */
export class Decoding implements Sink {
  #resume: (() => void) | undefined

  constructor(
    private readonly decoder: Transform,
    private readonly sink: Sink,
  ) {
    const flow = (): void => void decoder.resume()
    decoder.on('data', (chunk: Buffer) => sink.data(chunk, flow) || decoder.pause())
    decoder.on('drain', () => this.#resume?.())
    decoder.on('end', () => sink.end())
    decoder.on('error', () => sink.fail(corruptCoding()))
  }

  head(status: number, headers: HeaderList): void {
    this.sink.head(status, headers)
  }

  data(chunk: Buffer, resume: () => void): boolean {
    this.#resume = resume
    return this.decoder.write(chunk)
  }

  end(): void {
    if (this.#resume === undefined) this.sink.end()
    else this.decoder.end()
  }

  fail(why: Refusal): void {
    this.decoder.destroy()
    this.sink.fail(why)
  }
}
