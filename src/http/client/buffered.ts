// Calls whose response is read into memory, up to a limit.
import { Refusal } from '../../grants/refusal.js'
import type { HeaderList } from '../headers.js'
import type { PendingMessage } from '../reply-memory.js'
import type { AddressPolicy } from './address.js'
import type { HttpClient } from './client.js'
import type { ResponseHandler, UpstreamCall } from './upstream-call.js'

/** An unwanted body is still read up to this size, so that its connection can be used again. */
const MAX_DISCARDED_BYTES = 128 * 1024

/** A request that the gateway makes for itself. It is a POST if it has a body, and otherwise a GET. */
export interface OwnRequest {
  url: string
  addressPolicy: AddressPolicy
  headers: Record<string, string>
  body?: string
  /** Limits the whole call, from the name lookup to the last byte. */
  timeoutMs: number
}

export interface BoundedResponse {
  status: number
  headers: HeaderList
  body: Buffer
  /** Whether the body went on past the limit, and was cut there. */
  truncated: boolean
}

/** Sends a request, and reads at most `maxBytes` of its response. Rejects with the error that broke the call. */
export async function sendAndRead(client: HttpClient, request: OwnRequest, maxBytes: number): Promise<BoundedResponse> {
  const { result, cause } = await sendIntoBuffer(client, request, maxBytes)
  if (result === undefined || result instanceof Refusal) throw cause
  return result
}

/** Sends a request whose response matters only for its status. It resolves even if the body then breaks. */
export async function sendForStatus(client: HttpClient, request: OwnRequest): Promise<number> {
  const { status, cause } = await sendIntoBuffer(client, request, MAX_DISCARDED_BYTES)
  if (status === undefined) throw cause
  return status
}

function sendIntoBuffer(client: HttpClient, request: OwnRequest, maxBytes: number): Promise<BufferingHandler> {
  const { origin, pathname, search } = new URL(request.url)
  const body = request.body === undefined ? null : Buffer.from(request.body)
  const method = body === null ? 'GET' : 'POST'
  const headers = Object.entries(request.headers).flat()
  const { addressPolicy } = request
  const sent = { addressPolicy, origin, method, path: pathname + search, headers, body, isRepeatable: body === null }
  return bufferResponse((handler) => client.send(sent, handler), maxBytes, request.timeoutMs)
}

/** Starts a call with `send`, and resolves with the handler that buffered it. That has no result if time ran out. */
export function bufferResponse(
  send: (handler: ResponseHandler) => UpstreamCall,
  maxBytes: number,
  timeoutMs: number,
): Promise<BufferingHandler> {
  return new Promise((resolve) => {
    const finish = (): void => {
      clearTimeout(timer)
      call.abort()
      resolve(handler)
    }
    const handler = new BufferingHandler(maxBytes, finish)
    const call = send(handler)
    const timer = setTimeout(() => {
      handler.cause = new DOMException('The operation was aborted due to timeout', 'TimeoutError')
      finish()
    }, timeoutMs).unref()
  })
}

/** Gathers a response in memory, and cuts its body at `maxBytes`. */
export class BufferingHandler implements ResponseHandler {
  /** Unset until the response has ended, been cut or failed. */
  result: BoundedResponse | Refusal | undefined
  /** The error behind a failure, if there was one. */
  cause: Error | undefined
  status: number | undefined
  private headers: HeaderList = []
  private readonly chunks: Buffer[] = []
  private keptBytes = 0
  /** Chunks are counted one after another, since counting may take a commit. */
  private counted: Promise<unknown> = Promise.resolve()

  constructor(
    private readonly maxBytes: number,
    /** Called once, when there is a result. It must abort the call, whose upstream may still be sending. */
    private readonly onResult: () => void,
    /** Charges for each chunk that is kept. If it cannot, it calls `fail` before it resolves. */
    private readonly countBytes?: (bytes: number) => unknown,
    /** If given, the body pauses whenever it has to wait for a share of the memory for replies. */
    private readonly memory?: PendingMessage,
  ) {}

  head(status: number, headers: HeaderList): void {
    this.status = status
    this.headers = headers
  }

  data(chunk: Buffer, resume: () => void): boolean {
    const kept = chunk.subarray(0, this.maxBytes - this.keptBytes)
    this.chunks.push(kept)
    this.keptBytes += kept.length
    this.counted = this.counted.then(() => this.result === undefined && this.countBytes?.(kept.length))
    if (kept.length === chunk.length) return this.hasRoom(resume)
    this.complete(true)
    return false
  }

  end(): void {
    this.complete(false)
  }

  fail(why: Refusal, cause?: Error): void {
    this.cause ??= cause
    this.setResult(why)
  }

  private hasRoom(resume: () => void): boolean {
    if (this.memory === undefined || this.result !== undefined) return true
    return this.memory.grow(this.keptBytes, resume)
  }

  private async complete(truncated: boolean): Promise<void> {
    await this.counted
    // A cached body comes in one chunk and is shared, so it is not copied.
    const body = (this.chunks.length === 1 && this.chunks.pop()) || Buffer.concat(this.chunks.splice(0))
    this.setResult({ status: this.status ?? 0, headers: this.headers, body, truncated })
  }

  private setResult(result: BoundedResponse | Refusal): void {
    if (this.result !== undefined) return
    this.result = result
    queueMicrotask(this.onResult)
  }
}
