import type { Transform } from 'node:stream'
import { Refusal } from '../../grants/refusal.js'
import type { HeaderList } from '../headers.js'
import type { ResponseHandler } from './upstream-call.js'

export function corruptCoding(): Refusal {
  return new Refusal('upstream_failed', "The reply's content coding is corrupt, or it unpacks to too much.")
}

/** Undoes a content coding that the origin used though the caller did not offer it. */
export class DecodingHandler implements ResponseHandler {
  private resume: (() => void) | undefined

  constructor(
    private readonly decoder: Transform,
    private readonly handler: ResponseHandler,
  ) {
    const flow = (): void => void decoder.resume()
    decoder.on('data', (chunk: Buffer) => handler.data(chunk, flow) || decoder.pause())
    decoder.on('drain', () => this.resume?.())
    decoder.on('end', () => handler.end())
    decoder.on('error', () => handler.fail(corruptCoding()))
  }

  head(status: number, headers: HeaderList): void {
    this.handler.head(status, headers)
  }

  data(chunk: Buffer, resume: () => void): boolean {
    this.resume = resume
    return this.decoder.write(chunk)
  }

  end(): void {
    if (this.resume === undefined) this.handler.end()
    else this.decoder.end()
  }

  fail(why: Refusal): void {
    this.decoder.destroy()
    this.handler.fail(why)
  }
}
