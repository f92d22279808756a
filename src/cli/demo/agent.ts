import { text } from 'node:stream/consumers'
import { META, MODERN_VERSION } from '../../doors/mcp/protocol/protocol.js'
import type { Problem } from '../../grants/refusal.js'
import { Dialer } from '../../http/client/dialer.js'
import type { UpstreamRequest } from '../../http/client/upstream-call.js'
import { type HeaderList, headerIn } from '../../http/headers.js'

/** What came of one request. */
export interface DemoResult {
  text: string
  refusal?: Pick<Problem, 'code' | 'next' | 'meter'>
  cached?: boolean
}

interface StreamedReply {
  headers: HeaderList
  body: ReadableStream<Buffer>
}

/** The demo's agent. It has only the gateway's address and a grant's token. */
export class DemoAgent {
  private readonly httpClient = new Dialer()
  private readonly authorization: string

  constructor(
    private readonly gateway: string,
    token: string,
  ) {
    this.authorization = `Bearer ${token}`
  }

  async tool(name: string, args: object): Promise<DemoResult> {
    const _meta = { [META.version]: MODERN_VERSION, [META.capabilities]: {} }
    const call = { jsonrpc: '2.0', id: 1, method: 'tools/call', params: { name, arguments: args, _meta } }
    const headers = { 'mcp-protocol-version': MODERN_VERSION, 'mcp-method': call.method, 'mcp-name': name }
    const reply = await this.callGateway('/mcp', call, { ...headers, accept: 'application/json, text/event-stream' })
    // The reply is one JSON message, alone or as the last event of a stream.
    const { result, error } = JSON.parse((await text(reply.body)).match(/\{.*\}/g)?.at(-1) ?? '{}')
    if (result === undefined) throw new Error(`The call of ${name} failed: ${error?.message}`)
    return { text: result.content[0].text, refusal: result._meta?.['metegate/refusal'] }
  }

  async api(path: string, body?: object): Promise<DemoResult> {
    return resultOf(await this.callGateway(`/api/${path}`, body))
  }

  /** Gets a URL with the gateway as its proxy. */
  async web(url: string): Promise<DemoResult> {
    const headers = { host: new URL(url).host, 'proxy-authorization': this.authorization }
    return resultOf(await this.send(this.gateway, url, headers))
  }

  /** Gets a URL without the proxy, and without the token. */
  async direct(url: string): Promise<DemoResult> {
    const { origin, pathname } = new URL(url)
    return resultOf(await this.send(origin, pathname, {}))
  }

  async *events(path: string): AsyncGenerator<string> {
    const { body } = await this.callGateway(`/api/${path}`)
    for await (const chunk of body) yield* String(chunk).match(/(?<=^data: ).*/gm) ?? []
  }

  close(): Promise<void> {
    return this.httpClient.close()
  }

  private callGateway(path: string, body?: object, more?: Record<string, string>): Promise<StreamedReply> {
    const headers = { authorization: this.authorization, ...(body && { 'content-type': 'application/json' }), ...more }
    return this.send(this.gateway, path, headers, body)
  }

  private send(origin: string, path: string, fields: Record<string, string>, json?: object): Promise<StreamedReply> {
    const request: UpstreamRequest = {
      addressPolicy: 'private',
      origin,
      method: json === undefined ? 'GET' : 'POST',
      path,
      headers: Object.entries(fields).flat(),
      body: json === undefined ? null : Buffer.from(JSON.stringify(json)),
    }
    return new Promise((resolve, reject) => {
      const body = new ReadableStream<Buffer>({
        start: (controller) =>
          this.httpClient.send(request, {
            head: (_status, headers) => resolve({ headers, body }),
            data(chunk) {
              // The demo's replies are a few words each, so they need no backpressure.
              controller.enqueue(chunk)
              return true
            },
            end: () => controller.close(),
            fail(_why, cause) {
              reject(cause)
              controller.error(cause)
            },
          }),
      })
    })
  }
}

async function resultOf({ headers, body }: StreamedReply): Promise<DemoResult> {
  const content = await text(body)
  const refusal = headerIn(headers, 'metegate-refusal') === undefined ? undefined : JSON.parse(content)
  return { text: content, refusal, cached: /;\s*hit\b/.test(headerIn(headers, 'cache-status') ?? '') }
}

export async function resultOfFetch(response: Response): Promise<DemoResult> {
  const text = await response.text()
  return { text, refusal: response.headers.has('metegate-refusal') ? JSON.parse(text) : undefined }
}
