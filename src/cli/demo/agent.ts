import { Agent, type Dispatcher, ProxyAgent, request } from 'undici'
import { META, MODERN_VERSION } from '../../doors/mcp/protocol/protocol.js'
import type { Problem } from '../../grants/refusal.js'

/** What came of one request. */
export interface DemoResult {
  text: string
  refusal?: Pick<Problem, 'code' | 'next' | 'meter'>
  cached?: boolean
}

/** The demo's agent. It has only the gateway's address and a grant's token. */
export class DemoAgent {
  private readonly direct = new Agent()
  private readonly proxy: ProxyAgent
  private readonly authorization: string

  constructor(
    private readonly gateway: string,
    token: string,
  ) {
    this.authorization = `Bearer ${token}`
    this.proxy = new ProxyAgent({ uri: gateway, token: this.authorization })
  }

  async tool(name: string, args: object): Promise<DemoResult> {
    const _meta = { [META.version]: MODERN_VERSION, [META.capabilities]: {} }
    const call = { jsonrpc: '2.0', id: 1, method: 'tools/call', params: { name, arguments: args, _meta } }
    const headers = { 'mcp-protocol-version': MODERN_VERSION, 'mcp-method': call.method, 'mcp-name': name }
    const reply = await this.send('/mcp', call, { ...headers, accept: 'application/json, text/event-stream' })
    // The reply is one JSON message, alone or as the last event of a stream.
    const { result, error } = JSON.parse((await reply.body.text()).match(/\{.*\}/g)?.at(-1) ?? '{}')
    if (result === undefined) throw new Error(`The call of ${name} failed: ${error?.message}`)
    return { text: result.content[0].text, refusal: result._meta?.['metegate/refusal'] }
  }

  async api(path: string, body?: object): Promise<DemoResult> {
    return resultOf(await this.send(`/api/${path}`, body))
  }

  async web(url: string): Promise<DemoResult> {
    return resultOf(await request(url, { dispatcher: this.proxy }))
  }

  async *events(path: string): AsyncGenerator<string> {
    const { body } = await this.send(`/api/${path}`)
    for await (const chunk of body) yield* String(chunk).match(/(?<=^data: ).*/gm) ?? []
  }

  async close(): Promise<void> {
    await Promise.all([this.direct.destroy(), this.proxy.destroy()])
  }

  private send(path: string, body?: object, more?: Record<string, string>): Promise<Dispatcher.ResponseData> {
    const headers = { authorization: this.authorization, ...(body && { 'content-type': 'application/json' }), ...more }
    const method = body === undefined ? 'GET' : 'POST'
    return request(this.gateway + path, { dispatcher: this.direct, method, headers, body: JSON.stringify(body) })
  }
}

async function resultOf({ headers, body }: Dispatcher.ResponseData): Promise<DemoResult> {
  const text = await body.text()
  const refusal = headers['metegate-refusal'] === undefined ? undefined : JSON.parse(text)
  return { text, refusal, cached: /;\s*hit\b/.test(String(headers['cache-status'])) }
}

export async function resultOfFetch(response: Response): Promise<DemoResult> {
  const text = await response.text()
  return { text, refusal: response.headers.has('metegate-refusal') ? JSON.parse(text) : undefined }
}
