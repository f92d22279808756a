import { text } from 'node:stream/consumers'
import { META, MODERN_VERSION } from '../../doors/mcp/protocol/protocol.js'
import type { Problem } from '../../grants/refusal.js'
import { dialerFor } from '../../http/client/gateway-dial.js'
import { type NodeResponse, sendWithNode } from '../../http/client/node-request.js'
import { dollars } from '../../ledger/spend/report.js'

const OUTPUT_CAP = 40_000

/** What came of one request. */
export interface DemoResult {
  text: string
  refusal?: Pick<Problem, 'code' | 'next' | 'meter'>
  cached?: boolean
}

/** The demo's agent. It has only the gateway's address and a grant's token. */
export class DemoAgent {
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
    const { result, error } = JSON.parse((await text(reply)).match(/\{.*\}/g)?.at(-1) ?? '{}')
    if (result === undefined) throw new Error(`The call of ${name} failed: ${error?.message}`)
    return { text: result.content[0].text, refusal: result._meta?.['metegate/refusal'] }
  }

  /** Asks a model. The result's text is what the gateway's headers say of the money. */
  async think(model: string, prompt: string): Promise<DemoResult> {
    const body = { model, max_tokens: OUTPUT_CAP, messages: [{ role: 'user', content: prompt }] }
    const reply = await this.callGateway('/models/anthropic/v1/messages', body)
    const result = await resultOf(reply)
    if (result.refusal !== undefined) return { ...result, text: JSON.parse(result.text).error.message }
    const [cost = '', left = '', cap] = ['cost-usd', 'remaining-usd', 'output-cap'].map(
      (name) => reply.headersDistinct[`metegate-${name}`]?.[0],
    )
    return { text: `cost ${dollars(cost)}, ${dollars(left)} left${cap ? `; its output was capped to fit` : ''}` }
  }

  async api(path: string, body?: object): Promise<DemoResult> {
    return resultOf(await this.callGateway(`/api/${path}`, body))
  }

  /** Gets a URL with the gateway as its proxy. */
  async web(url: string): Promise<DemoResult> {
    const headers = { host: new URL(url).host, 'proxy-authorization': this.authorization }
    return resultOf(await send(this.gateway, url, headers))
  }

  /** Gets a URL without the proxy, and without the token. */
  async direct(url: string): Promise<DemoResult> {
    const { origin, pathname } = new URL(url)
    return resultOf(await send(origin, pathname, {}))
  }

  async *events(path: string): AsyncGenerator<string> {
    const reply = await this.callGateway(`/api/${path}`)
    for await (const chunk of reply) yield* String(chunk).match(/(?<=^data: ).*/gm) ?? []
  }

  private callGateway(path: string, body?: object, more?: Record<string, string>): Promise<NodeResponse> {
    const headers = { authorization: this.authorization, ...(body && { 'content-type': 'application/json' }), ...more }
    return send(this.gateway, path, headers, body)
  }
}

function send(origin: string, path: string, headers: Record<string, string>, json?: object): Promise<NodeResponse> {
  return sendWithNode(origin, {
    method: json === undefined ? 'GET' : 'POST',
    path,
    headers,
    body: json && JSON.stringify(json),
    createConnection: dialerFor(new URL(origin), undefined),
    connectionError: (cause) => cause,
  })
}

async function resultOf(reply: NodeResponse): Promise<DemoResult> {
  const content = await text(reply)
  const refusal = 'metegate-refusal' in reply.headersDistinct ? JSON.parse(content) : undefined
  return { text: content, refusal, cached: /;\s*hit\b/.test(reply.headersDistinct['cache-status']?.join() ?? '') }
}

export async function resultOfFetch(response: Response): Promise<DemoResult> {
  const text = await response.text()
  return { text, refusal: response.headers.has('metegate-refusal') ? JSON.parse(text) : undefined }
}
