// The official clients behind one interface, and a bare one for what they cannot say or would hide.
import { Client as ClientV2, StreamableHTTPClientTransport as TransportV2 } from '@modelcontextprotocol/client'
import { Client as ClientV1 } from '@modelcontextprotocol/sdk/client/index.js'
import { StreamableHTTPClientTransport as TransportV1 } from '@modelcontextprotocol/sdk/client/streamableHttp.js'
import { ElicitRequestSchema } from '@modelcontextprotocol/sdk/types.js'
import { EventSourceParserStream } from 'eventsource-parser/stream'
import { onTestFinished } from 'vitest'

export const ERAS = ['legacy', 'modern'] as const
export const MODERN = '2026-07-28'
export const META = 'io.modelcontextprotocol/'

/** SDK 1 for `legacy`; SDK 2, pinned to 2026-07-28, for `modern`. `elicit` makes it able to answer questions. */
export function officialClient(era, { elicit, capabilities = {} }: Untyped = {}) {
  const info = { name: 'test', version: '1' }
  const options = { capabilities: { ...capabilities, ...(elicit && { elicitation: { form: {} } }) } }
  const client: Untyped =
    era === 'legacy'
      ? new ClientV1(info, options)
      : new ClientV2(info, { ...options, versionNegotiation: { mode: { pin: MODERN } } })
  if (elicit) client.setRequestHandler(era === 'legacy' ? ElicitRequestSchema : 'elicitation/create', elicit)
  onTestFinished(() => client.close())
  return client
}

export async function connect(era, url, token, options: Untyped = {}) {
  const client = options.client ?? officialClient(era, options)
  const Transport = era === 'legacy' ? TransportV1 : TransportV2
  await client.connect(new Transport(new URL(url), { requestInit: { headers: { authorization: `Bearer ${token}` } } }))
  return client
}

export const textOf = (result) => result.content[0].text
export const jsonOf = (result) => JSON.parse(textOf(result))
export const refusalOf = (result) => result._meta?.['metegate/refusal']

/** The messages of a response, as they arrive. */
export async function* messagesOf(response) {
  if (!response.headers.get('content-type')?.startsWith('text/event-stream')) {
    yield await response.json()
    return
  }
  const events = response.body.pipeThrough(new TextDecoderStream()).pipeThrough(new EventSourceParserStream())
  for await (const event of events) yield JSON.parse(event.data)
}

export class BareClient {
  session
  greeting
  acknowledged
  private readonly hangUp = new AbortController()

  constructor(
    readonly era,
    readonly url,
    readonly token,
    readonly capabilities = {},
  ) {
    onTestFinished(() => this.close())
  }

  static async open(era, url, token, { capabilities = {}, version = '2025-11-25' } = {}) {
    const client = new BareClient(era, url, token, capabilities)
    if (era === 'modern') return client
    const params = { protocolVersion: version, capabilities, clientInfo: { name: 'bare', version: '1' } }
    const response = await client.send('initialize', params)
    client.session = response.headers.get('mcp-session-id')
    client.greeting = await response.json()
    await client.post({ method: 'notifications/initialized' })
    return client
  }

  http(method, { headers, body, signal = this.hangUp.signal }: Untyped = {}) {
    const all = {
      authorization: `Bearer ${this.token}`,
      accept: 'application/json, text/event-stream',
      'content-type': 'application/json',
      ...(this.session && { 'mcp-session-id': this.session }),
      ...headers,
    }
    return fetch(this.url, { method, headers: all, body, signal })
  }

  post(message, options?) {
    return this.http('POST', { ...options, body: JSON.stringify({ jsonrpc: '2.0', ...message }) })
  }

  /** Every request has the id 1 unless told otherwise. `edit` changes the body's text. */
  send(method, params: Untyped = {}, { id = 1, headers, signal, edit = (text) => text }: Untyped = {}) {
    const modern = this.era === 'modern'
    const envelope = { [`${META}protocolVersion`]: MODERN, [`${META}clientCapabilities`]: this.capabilities }
    const name = params.name ?? params.uri ?? params.taskId
    const mirrored = { 'mcp-protocol-version': MODERN, 'mcp-method': method, ...(name && { 'mcp-name': name }) }
    const full = modern ? { ...params, _meta: { ...envelope, ...params._meta } } : params
    const body = edit(JSON.stringify({ jsonrpc: '2.0', id, method, params: full }))
    return this.http('POST', { body, signal, headers: { ...(modern && mirrored), ...headers } })
  }

  async stream(method, params, options?) {
    const messages = messagesOf(await this.send(method, params, options))
    return async () => (await messages.next()).value
  }

  /** The reply, with whatever came before it under `before`. */
  async ask(method, params?, options?) {
    const before = []
    for await (const message of messagesOf(await this.send(method, params, options))) {
      if (message.method === undefined) return { ...message, before }
      before.push(message)
    }
  }

  async call(name, args = {}, extra = {}) {
    const { result, error } = await this.ask('tools/call', { name, arguments: args, ...extra })
    return result ?? { error }
  }

  async toolNames() {
    return (await this.ask('tools/list')).result.tools.map(({ name }) => name)
  }

  /** Opens the stream of what belongs to no call, and gives a function that reads its next message. */
  async listen(notifications: Untyped = { toolsListChanged: true }) {
    if (this.era === 'modern') {
      const next = await this.stream('subscriptions/listen', { notifications }, { id: 'listening' })
      this.acknowledged = (await next()).params.notifications
      return next
    }
    const messages = messagesOf(await this.http('GET'))
    for (const uri of notifications.resourceSubscriptions ?? []) await this.ask('resources/subscribe', { uri })
    return async () => (await messages.next()).value
  }

  close() {
    this.hangUp.abort()
  }
}
