import type { Readable, Writable } from 'node:stream'
import { ERROR, errorReply, replyText } from '../../doors/mcp/protocol/json-rpc.js'
import { readLines } from '../../doors/mcp/protocol/lines.js'
import { mirroredValues, modernHeaders } from '../../doors/mcp/protocol/mirrored-headers.js'
import { META } from '../../doors/mcp/protocol/protocol.js'
import { fieldsOf, itemsOf, type RawJsonObject, stringOf } from '../../doors/mcp/protocol/raw-json.js'
import { type HttpEndpoint, HttpTransport } from '../../doors/mcp/upstream/transport/http.js'
import { type Failure, type Outgoing, transportResources } from '../../doors/mcp/upstream/transport/transport.js'
import type { HttpClient } from '../../http/client/client.js'
import { MAX_BODY_BYTES } from '../../relay/downstream-request.js'

/** How long open requests may still be answered once the host has closed the input. The value is a round guess. */
const DRAIN_TIMEOUT_MS = 60_000

/**
 * Carries the messages of an MCP host that speaks stdio to the gateway and back, unchanged, in any protocol version.
 */
export class McpBridge {
  /** The method of each open request, by id. */
  private readonly openRequests = new Map<string, string>()
  private readonly transport: HttpTransport
  /** Messages wait behind a handshake, because they need the session that it makes. */
  private ready: Promise<void> = Promise.resolve()
  /** Ends `run`. It is set once the input has ended, and is called when no request is open. */
  private onDrained: (() => void) | undefined

  constructor(
    private readonly endpoint: HttpEndpoint & { httpClient: HttpClient },
    private readonly output: Writable,
  ) {
    this.transport = new HttpTransport(endpoint, transportResources(endpoint.httpClient), {
      message: (text, requestId) => this.fromGateway(text, requestId),
      awaits: (id) => this.openRequests.has(id),
      ended: (id, failure) => this.failUnanswered(id, failure),
      // A session outlasts a restart of the gateway, so there is nothing to open again.
      closed: () => undefined,
    })
  }

  /** Resolves when the input has ended and what was asked has been answered, or when `stop` is signalled. */
  async run(input: Readable, stop: AbortSignal): Promise<void> {
    const limit = `A message may be at most ${MAX_BODY_BYTES / 2 ** 20} MiB.`
    const tooLong = (): void => this.writeError('null', ERROR.invalidRequest, limit)
    readLines(input, MAX_BODY_BYTES, (line) => this.fromHost(line), tooLong)
    await new Promise<void>((resolve) => {
      stop.addEventListener('abort', () => resolve())
      input.once('end', () => {
        this.onDrained = resolve
        setTimeout(resolve, DRAIN_TIMEOUT_MS).unref()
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
      this.writeError('null', ERROR.parse, `Not JSON: ${error.message}.`)
    }
  }

  private forward(text: string): void {
    const fields = fieldsOf(text)
    if (fields.size === 0) throw new SyntaxError('a message is an object')
    const method = stringOf(fields.get('method'))
    const params = fieldsOf(fields.get('params'))
    const id = method === undefined ? undefined : fields.get('id')
    const message = { id, text, headers: headersFor(method, params) }
    if (method !== undefined && id !== undefined) this.openRequests.set(id, method)

    const cancelled = method === 'notifications/cancelled' ? params.get('requestId') : undefined
    if (cancelled !== undefined) this.openRequests.delete(cancelled)
    // A cancellation is not forwarded, since closing a request's stream cancels it in every protocol version.
    const sending = this.ready.then(() =>
      cancelled === undefined ? this.transport.send(message) : void this.transport.abandon(cancelled),
    )
    if (method === 'initialize') this.ready = sending
  }

  private fromGateway(text: string, requestId: string | undefined): void {
    const fields = fieldsOf(text)
    if (fields.has('method')) {
      this.write(text)
      return
    }
    const method = this.openRequests.get(requestId ?? '')
    if (requestId === undefined || method === undefined) return

    const version = method === 'initialize' && stringOf(fieldsOf(fields.get('result')).get('protocolVersion'))
    if (version) this.transport.established(version)
    this.openRequests.delete(requestId)
    // An HTTP refusal has an `error` member too, but it is no JSON-RPC error: its code is a string.
    const isRpcError = fields.has('error') && !fields.has('detail')
    if (fields.has('result')) this.write(text)
    else if (isRpcError) this.write(replyText(requestId, { error: fieldsOf(fields.get('error')) }))
    else
      this.writeError(requestId, ERROR.refused, `Metegate refused: ${stringOf(fields.get('detail'))}`, JSON.parse(text))
    this.checkDrained()
  }

  private failUnanswered(id: string, failure: Failure): void {
    if (!this.openRequests.delete(id)) return
    this.writeError(id, ERROR.internal, `Metegate at ${this.endpoint.url} ${failure.failure}.`)
    this.checkDrained()
  }

  /** A subscription is never answered, so it does not keep the bridge open. */
  private checkDrained(): void {
    if ([...this.openRequests.values()].every((method) => method === 'subscriptions/listen')) this.onDrained?.()
  }

  private writeError(id: string, code: number, message: string, data?: unknown): void {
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
