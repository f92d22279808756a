// A hosted MCP server with its own authorization server, which rotates refresh tokens and ends a login if one is reused.
import { hash, randomUUID } from 'node:crypto'
import { text } from 'node:stream/consumers'
import { listening } from './gateway.ts'

/** Follows an authorization request as a person who agrees at once, and gives the address that they are sent to. */
export async function consent(url) {
  return (await fetch(url, { redirect: 'manual' })).headers.get('location')
}

export async function logIn(gateway, server) {
  const { url } = await gateway.admin.call('POST', `/v1/logins/${server}`, { redirect_uri: 'http://127.0.0.1:1/back' })
  return gateway.admin.call('POST', `/v1/logins/${server}/callback`, { url: await consent(url) })
}

export class HostedServer {
  url = ''
  origin = ''
  /** The scope of each access token that is good. */
  readonly accessTokens = new Map<string, string>()
  readonly refreshTokens = new Map<string, string>()
  /** Every token that has been issued. */
  readonly issued: string[] = []
  refreshes = 0
  lifetimeS = 3600
  /** If set, a refresh waits for this and is answered with its status, if it gives one. */
  beforeRefresh: (() => Promise<number | undefined>) | undefined
  metadata = {}
  private readonly codes = new Map<string, URLSearchParams>()

  static async start() {
    const server = new HostedServer()
    server.origin = await listening(async (req, res) => {
      const [status, body, headers] = await server.answer(req, new URL(req.url, server.origin), await text(req))
      res.writeHead(status, { 'content-type': 'application/json', ...headers }).end(JSON.stringify(body))
    })
    server.url = `${server.origin}/mcp`
    return server
  }

  private async answer(req, { pathname, searchParams }, body): Promise<Untyped[]> {
    const { origin } = this
    if (pathname === '/mcp') return req.method === 'POST' ? this.serve(req, JSON.parse(body)) : [405]
    if (pathname === '/about') return [200, { resource: this.url, authorization_servers: [origin] }]
    if (pathname === '/register') return [201, { client_id: randomUUID() }]
    if (pathname === '/token') return this.exchange(Object.fromEntries(new URLSearchParams(body)))
    if (pathname === '/revoke') {
      for (const tokens of [this.accessTokens, this.refreshTokens])
        tokens.delete(new URLSearchParams(body).get('token'))
      return [200]
    }
    if (pathname === '/authorize') {
      const code = randomUUID()
      this.codes.set(code, searchParams)
      return [
        302,
        {},
        { location: `${searchParams.get('redirect_uri')}?code=${code}&state=${searchParams.get('state')}` },
      ]
    }
    if (pathname !== '/.well-known/oauth-authorization-server') return [404]
    const endpoints = { authorization: 'authorize', token: 'token', registration: 'register', revocation: 'revoke' }
    const urls = Object.entries(endpoints).map(([name, path]) => [`${name}_endpoint`, `${origin}/${path}`])
    const own = { issuer: origin, code_challenge_methods_supported: ['S256'], ...Object.fromEntries(urls) }
    return [200, { ...own, ...this.metadata }]
  }

  private async exchange({ code, code_verifier, refresh_token, resource }: Untyped) {
    let scope = this.refreshTokens.get(refresh_token)
    if (refresh_token === undefined) {
      const request = this.codes.get(code)
      this.codes.delete(code)
      if (request?.get('code_challenge') === hash('sha256', code_verifier, 'base64url')) scope = request.get('scope')
    } else {
      this.refreshes++
      const status = await this.beforeRefresh?.()
      if (status !== undefined) return [status]
      if (!this.refreshTokens.delete(refresh_token)) {
        this.refreshTokens.clear()
        return [400, { error: 'invalid_grant' }]
      }
    }
    if (scope === undefined || resource !== this.url) return [400, { error: 'invalid_grant' }]
    const tokens = { access_token: `access-${randomUUID()}`, refresh_token: `refresh-${randomUUID()}` }
    this.accessTokens.set(tokens.access_token, scope)
    this.refreshTokens.set(tokens.refresh_token, scope)
    this.issued.push(...Object.values(tokens))
    return [200, { ...tokens, token_type: 'Bearer', expires_in: this.lifetimeS }]
  }

  /** `whoami` quotes every token that the issuer has made, and `edit` needs the scope `write`. */
  private serve(req, { id, method, params }) {
    const scope = this.accessTokens.get(req.headers.authorization?.slice('Bearer '.length))
    const challenge = (more) => ({
      'www-authenticate': `Basic realm="x", Bearer resource_metadata="${this.origin}/about", ${more}`,
    })
    if (scope === undefined) return [401, { error: 'invalid_token' }, challenge('scope="read"')]
    if (params?.name === 'edit' && !scope.includes('write'))
      return [403, {}, challenge('error=insufficient_scope, scope="write"')]
    const results = {
      initialize: {
        protocolVersion: '2025-11-25',
        capabilities: { tools: {} },
        serverInfo: { name: 'hosted', version: '1' },
      },
      'tools/list': {
        tools: [{ name: 'whoami', inputSchema: { type: 'object' }, annotations: { readOnlyHint: true } }],
      },
      'tools/call': { content: [{ type: 'text', text: `ok: ${this.issued.join(' ')}` }] },
    }
    return id === undefined ? [202] : [200, { jsonrpc: '2.0', id, result: results[method] ?? {} }]
  }
}
