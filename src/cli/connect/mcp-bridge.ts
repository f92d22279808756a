import type { Readable, Writable } from 'node:stream'
import { readLines } from '../../doors/mcp/protocol/lines.js'
import { mirroredValues, modernHeaders } from '../../doors/mcp/protocol/mirrored-headers.js'
import { ERROR, errorReply, META, replyText } from '../../doors/mcp/protocol/protocol.js'
import { fieldsOf, itemsOf, type RawJsonObject, stringOf } from '../../doors/mcp/protocol/raw-json.js'
import { type HttpEndpoint, HttpTransport } from '../../doors/mcp/upstream/transport/http.js'
import { type Failure, type Outgoing, wireResources } from '../../doors/mcp/upstream/transport/transport.js'
import type { HttpClient } from '../../http/client/client.js'
import { MAX_BODY_BYTES } from '../../relay/downstream-request.js'

/** How long answers are still waited for once the host has closed the input. */
const LAST_ANSWERS_MS = 60_000

/** Carries the messages of a host that speaks stdio to the gateway and back, unchanged, in either era. */
export class Bridge {
  /** The method of each open request, by id. */
  private readonly awaited = new Map<string, string>()
  private readonly transport: HttpTransport
  /** Messages wait behind a handshake, because they need the session that it makes. */
  private ready: Promise<void> = Promise.resolve()
  private drained: (() => void) | undefined

  constructor(
    private readonly endpoint: HttpEndpoint & { httpClient: HttpClient },
    private readonly output: Writable,
  ) {
    this.transport = new HttpTransport(endpoint, wireResources(endpoint.httpClient), {
      message: (text, during) => this.fromGateway(text, during),
      awaits: (id) => this.awaited.has(id),
      ended: (id, failure) => this.unanswered(id, failure),
      // A session outlasts a restart of the gateway, so there is nothing to open again.
      closed: () => undefined,
    })
  }

  /** Resolves when the input has ended and what was asked has been answered, or when `stop` is signalled. */
  async run(input: Readable, stop: AbortSignal): Promise<void> {
    const limit = `A message may be at most ${MAX_BODY_BYTES / 2 ** 20} MiB.`
    const tooLong = (): void => this.fail('null', ERROR.invalidRequest, limit)
    readLines(input, MAX_BODY_BYTES, (line) => this.fromHost(line), tooLong)
    await new Promise<void>((resolve) => {
      stop.addEventListener('abort', () => resolve())
      input.once('end', () => {
        this.drained = resolve
        setTimeout(resolve, LAST_ANSWERS_MS).unref()
        this.checkDrained()
      })
    })
    await this.transport.close()
  }

  private fromHost(text: string): void {
    try {
      for (const message of text.startsWith('[') ? itemsOf(text) : [text]) this.forward(message)
    } catch (error) {
      if (!(error instanceof SyntaxError)) throw error
      this.fail('null', ERROR.parse, `Not JSON: ${error.message}.`)
    }
  }

  private forward(text: string): void {
    const fields = fieldsOf(text)
    if (fields.size === 0) throw new SyntaxError('a message is an object')
    const method = stringOf(fields.get('method'))
    const params = fieldsOf(fields.get('params'))
    const id = method === undefined ? undefined : fields.get('id')
    const message = { id, text, headers: headersFor(method, params) }
    if (method !== undefined && id !== undefined) this.awaited.set(id, method)

    const cancelled = method === 'notifications/cancelled' ? params.get('requestId') : undefined
    if (cancelled !== undefined) this.awaited.delete(cancelled)
    // To the gateway, closing a request's stream cancels it in either era.
    const sending = this.ready.then(() =>
      cancelled === undefined ? this.transport.send(message) : void this.transport.abandon(cancelled),
    )
    if (method === 'initialize') this.ready = sending
  }

  private fromGateway(text: string, during: string | undefined): void {
    const fields = fieldsOf(text)
    if (fields.has('method')) {
      this.write(text)
      return
    }
    const method = this.awaited.get(during ?? '')
    if (during === undefined || method === undefined) return

    const version = method === 'initialize' && stringOf(fieldsOf(fields.get('result')).get('protocolVersion'))
    if (version) this.transport.established(version)
    this.awaited.delete(during)
    // An HTTP refusal has an `error` member too, but it is no JSON-RPC error: its code is a string.
    const isRpcError = fields.has('error') && !fields.has('detail')
    if (fields.has('result')) this.write(text)
    else if (isRpcError) this.write(replyText(during, { error: fieldsOf(fields.get('error')) }))
    else this.fail(during, ERROR.refused, `Metegate refused: ${stringOf(fields.get('detail'))}`, JSON.parse(text))
    this.checkDrained()
  }

  private unanswered(id: string, failure: Failure): void {
    if (!this.awaited.delete(id)) return
    this.fail(id, ERROR.internal, `Metegate at ${this.endpoint.url} ${failure.failure}.`)
    this.checkDrained()
  }

  private checkDrained(): void {
    if ([...this.awaited.values()].every((method) => method === 'subscriptions/listen')) this.drained?.()
  }

  private fail(id: string, code: number, message: string, data?: unknown): void {
    this.write(replyText(id, errorReply(code, message, data)))
  }

  private write(text: string): void {
    this.output.write(`${text}\n`)
  }
}

function headersFor(method: string | undefined, params: RawJsonObject): Outgoing['headers'] {
  const version = stringOf(fieldsOf(params.get('_meta')).get(META.version))
  if (method === undefined || version === undefined) return undefined
  return modernHeaders(mirroredValues(method, params), version)
}
