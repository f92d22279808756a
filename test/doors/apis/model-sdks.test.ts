// OpenAI's and Anthropic's own SDKs, with their default retries, pointed at the gateway.
import Anthropic from '@anthropic-ai/sdk'
import OpenAI from 'openai'
import { afterAll, beforeAll, describe, expect, test } from 'vitest'
import { textOf } from '../../relay/setup.js'
import { startGateway } from '../../support/gateway.js'
import { eventually, send, startOrigin } from '../../support/http.js'
import { connect, ERAS, refusalOf } from '../mcp/clients.js'
import { start } from '../mcp/gateway.js'

const messages = [{ role: 'user' as const, content: 'Hello' }]
const SDKS = {
  OpenAI: (options) => new OpenAI(options).chat.completions.create({ model: 'made-up', messages }),
  Anthropic: (options) => new Anthropic(options).messages.create({ model: 'made-up', max_tokens: 1, messages }),
}
const MCP_RESULTS = {
  initialize: {
    protocolVersion: '2025-06-18',
    capabilities: { tools: {} },
    serverInfo: { name: 'desk', version: '1' },
  },
  'tools/list': { tools: [{ name: 'look', inputSchema: { type: 'object' } }] },
  'tools/call': { content: [] },
}

let origin
let gateway

beforeAll(async () => {
  origin = await startOrigin(async (req, res) => {
    const { id, method } = JSON.parse((await textOf(req)) || '{}')
    const reply = req.url.startsWith('/mcp')
      ? { jsonrpc: '2.0', id, result: MCP_RESULTS[method] ?? {} }
      : { id: 'reply' }
    if (req.url.startsWith('/broken')) req.socket.destroy()
    else res.writeHead(200, { 'content-type': 'application/json' }).end(JSON.stringify(reply))
  })
  const allow = { ask: { class: 'write', apis: ['*'] } }
  const pooled = { pool: { calls: 1, per: '20d' }, allow }
  gateway = await startGateway({
    apis: Object.fromEntries(['llm', 'broken', 'mcp'].map((name) => [name, { url: `${origin.url}/${name}` }])),
    sites: { shop: { listen: '127.0.0.1:0', origin: origin.url } },
    profiles: {
      any: { allow },
      reader: { allow: { read: { apis: ['*'] } } },
      rated: { limits: { rate: '1/s' }, allow },
      'pooled-openai': pooled,
      'pooled-anthropic': pooled,
    },
  })
})

afterAll(async () => {
  await gateway.close()
  origin.close()
})

describe.each(Object.keys(SDKS))("%s's SDK", (name) => {
  /** `statuses` gets one for each attempt. */
  function ask({ token }, api, statuses = []) {
    const counted = async (url, init) => {
      const response = await fetch(url, init)
      statuses.push(response.status)
      return response
    }
    return SDKS[name]({ apiKey: token, authToken: null, baseURL: `${gateway.url}/api/${api}`, fetch: counted })
  }

  test("shows a refusal's code and detail", async () => {
    const grant = await gateway.issue('reader')
    const error = await ask(grant, 'llm').catch((thrown) => thrown)
    const { detail } = await eventually(async () => (await gateway.ledger({ grant: grant.id, event: 'refuse' }))[0])
    expect(error).toMatchObject({ status: 403, type: 'out_of_scope' })
    expect(error.message).toContain(`Metegate refused this (out_of_scope). ${detail}`)
  })

  test('gives up at once on a pool that is spent for a long time', { timeout: 10_000 }, async () => {
    const grant = await gateway.issue(`pooled-${name.toLowerCase()}`)
    await ask(grant, 'llm')
    const statuses = []
    await expect(ask(grant, 'llm', statuses)).rejects.toMatchObject({ type: 'pool_exhausted' })
    expect(statuses).toEqual([429])
  })

  test('does not repeat a write that may have been carried out', async () => {
    origin.requests.length = 0
    await expect(ask(await gateway.issue('any'), 'broken')).rejects.toMatchObject({ status: 502 })
    expect(origin.requests).toHaveLength(1)
  })

  test('still waits out a short limit by itself', async () => {
    const grant = await gateway.issue('rated')
    const replies = await Promise.all([ask(grant, 'llm'), ask(grant, 'llm')])
    expect(replies).toMatchObject([{ id: 'reply' }, { id: 'reply' }])
  })
})

describe('the `error` member', () => {
  test("is in the refusals of the agent API, the proxy and a site's challenge", async () => {
    const replies = [
      await gateway.send('/v1/grant'),
      await send(gateway.url, { path: origin.url }),
      await send(gateway.sites.shop),
    ]
    for (const { json, headers } of replies) {
      expect(json.error).toEqual({ type: 'no_grant', code: 'no_grant', message: expect.stringContaining(json.detail) })
      expect(headers['x-should-retry']).toBe('false')
    }
  })

  test("stays OAuth's own string at a token endpoint", async () => {
    const headers = { 'content-type': 'application/x-www-form-urlencoded' }
    const { json } = await send(`${gateway.sites.shop}/.metegate/token`, { body: 'grant_type=password', headers })
    expect(json.error).toBe('unsupported_grant_type')
  })

  test.each(ERAS)("is not taken for JSON-RPC's by the official %s client of MCP", async (era) => {
    const { token } = await gateway.issue('any')
    const error = await connect(era, `${gateway.url}/mcp/absent`, token).catch((thrown) => thrown)
    expect(error).toBeInstanceOf(Error)
    expect(error.code).not.toBe('not_found')
  })

  test("is not taken for JSON-RPC's by a gateway that reaches its MCP server through another", async () => {
    const inner = await gateway.issue('any')
    const headers = { authorization: `Bearer ${inner.token}` }
    const outer = await start({ tools: { desk: { url: `${gateway.url}/api/mcp`, headers, read: ['*'] } } })
    const client = await connect('legacy', `${outer.url}/mcp/desk`, (await outer.issue()).token)
    expect(refusalOf(await client.callTool({ name: 'look' }))).toBeUndefined()
    await gateway.revoke(inner.id)
    expect(refusalOf(await client.callTool({ name: 'look' }))).toMatchObject({ code: 'upstream_failed' })
  })
})
