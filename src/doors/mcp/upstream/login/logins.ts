/**
 * Logins to hosted servers, by MCP's authorization flow: OAuth 2.1 with PKCE and resource indicators. This file has
 * what an operator does. `discovery.ts` finds the issuer, `client.ts` registers with it and asks it for tokens, and
 * `record.ts` keeps them sealed. `credentials.ts` puts them on requests, and `refresh.ts` renews them for the fleet.
 */

import { hash, randomBytes, randomUUID } from 'node:crypto'
import { z } from 'zod'
import type { ToolServerConfig } from '../../../../config/sections/tools.js'
import type { Services } from '../../../../gate/services.js'
import { type AddressPolicy, portOf } from '../../../../http/client/address.js'
import { AddressForbidden } from '../../../../http/client/client.js'
import { namesOrNone } from '../../../../syntax/messages.js'
import { type ListedTool, listTools } from '../inspect.js'
import type { Failure, ServerCredentials } from '../transport/transport.js'
import { type BearerChallenge, mayHaveLogin, readChallenge, scopeUnion } from './challenge.js'
import { obtainClient, postAsClient, requestTokens } from './client.js'
import { ServerLogin } from './credentials.js'
import { discover, isSameIssuer } from './discovery.js'
import { describeError, LoginError, OAuthEndpoints } from './endpoints.js'
import { LoginRecord, type PendingLogin, retireTokens, type TokenSource, tokensFrom } from './record.js'

/** How long a person has to sign in. Issuers let an authorization request live for about as long. */
export const LOGIN_TIMEOUT_MS = 10 * 60_000
/** A configured client has registered its redirect URI in advance, so that one's port cannot be left to chance. */
const CONFIGURED_CLIENT_REDIRECT = 'http://127.0.0.1:7402/callback'

export const loginRequestSchema = z.object({
  url: z.string().describe('The page at which a person signs in'),
  redirect_uri: z.string().describe("Where that page sends the person's browser"),
  state: z.string(),
  scope: z.array(z.string()),
})

export const loginStatusSchema = z.object({
  server: z.string(),
  status: z.enum(['none', 'active', 'lapsed']),
  issuer: z.string().optional(),
  scope: z.array(z.string()),
  wanted_scope: z.array(z.string()).describe('What the server has asked for beyond `scope`'),
  by: z.string().optional(),
})

export type LoginRequest = z.output<typeof loginRequestSchema>
export type LoginStatus = z.output<typeof loginStatusSchema>

export interface LoginOptions {
  /** Where the caller listens for the browser. The config's own `redirect_uri` comes first. */
  redirect_uri: string
  scope: string[]
}

/** The operator's actions on the logins of a gateway's servers. Each throws a `LoginError` that says what to do. */
export class Logins {
  constructor(
    private readonly services: Services,
    /** Resolves once this node's sessions with the server use its new login. */
    private readonly applyChange?: (server: string) => Promise<void>,
  ) {}

  list(): Promise<LoginStatus[]> {
    const hosted = [...this.services.config.value.tools].filter(([, settings]) => mayHaveLogin(settings))
    return Promise.all(hosted.map(([server]) => this.status(server)))
  }

  /** Makes an authorization request for a person to open. It replaces any earlier one for this server. */
  async begin(server: string, options: LoginOptions): Promise<LoginRequest> {
    const { settings, login, url } = this.find(server)
    const { oauth } = settings
    const [active, { challenge: asked }] = [await login.active(), await login.record.read()]
    const challenge = await this.provokeChallenge(settings)
    const address_policy = oauth?.issuer === undefined ? await this.addressPolicyOf(url) : 'private'
    const endpoints = new OAuthEndpoints(this.services.httpClient, address_policy)
    const metadataUrl = (challenge ?? asked)?.resource_metadata
    const { resource, scopes, metadata } = await discover(endpoints, url, metadataUrl, oauth?.issuer)
    const { issuer, token_endpoint, revocation_endpoint } = metadata
    const hasMoved = active !== undefined && !isSameIssuer(active.source.issuer, issuer)
    if (hasMoved && oauth?.client_id === active.source.client.id) {
      const cure = `Change \`oauth.client_id\`, or if the client is good there too, run \`metegate logout ${server}\`.`
      throw new LoginError(`The server now names ${issuer}, and its client is from ${active.source.issuer}. ${cure}`)
    }

    const demanded = [oauth?.scope, challenge?.scope, asked?.scope, scopes].find((list) => list?.length)
    const scope = active && !hasMoved ? scopeUnion(active.scope, oauth?.scope, asked?.scope) : scopeUnion(demanded)
    // Some issuers give a refresh token only for this scope. Alone, it would replace their default scope.
    const offline = metadata.scopes_supported?.filter((name) => name === 'offline_access')
    const wanted = scopeUnion(scope, options.scope)
    const request = {
      scope: wanted.length > 0 ? scopeUnion(wanted, offline) : [],
      redirect_uri: oauth?.redirect_uri ?? (oauth?.client_id ? CONFIGURED_CLIENT_REDIRECT : options.redirect_uri),
    }
    const client = await obtainClient(endpoints, metadata, oauth ?? {}, request)
    const source = { url: settings.url ?? '', resource, issuer, token_endpoint, revocation_endpoint, address_policy }
    const pending: PendingLogin = {
      ...request,
      source: { ...source, client },
      state: randomBytes(16).toString('base64url'),
      code_verifier: randomBytes(32).toString('base64url'),
      expects_iss: metadata.authorization_response_iss_parameter_supported === true,
      expires_at: this.services.store.now() + LOGIN_TIMEOUT_MS,
    }
    await login.record.update((stored) => Object.assign(stored, { pending }))
    return { ...request, state: pending.state, url: authorizationUrl(metadata.authorization_endpoint, pending) }
  }

  /** Completes a login. `callback` is the address to which the issuer sent the browser. */
  async finish(server: string, callback: string, by: string): Promise<LoginStatus> {
    const { store, httpClient } = this.services
    const { record } = this.find(server).login
    const answer = URL.parse(callback)?.searchParams ?? new URLSearchParams()
    const pending = await record.update((stored, now) => {
      const { pending: found } = stored
      if (found === undefined || found.state !== answer.get('state')) return undefined
      stored.pending = undefined
      return found.expires_at > now ? found : undefined
    })
    if (pending === undefined) {
      throw new LoginError(`That address answers no login that is under way. Run \`metegate login ${server}\` again.`)
    }
    const { source, redirect_uri, code_verifier } = pending
    const code = codeIn(answer, pending)
    const params = { grant_type: 'authorization_code', code, redirect_uri, code_verifier, resource: source.resource }
    const requestedAt = store.now()
    const endpoints = new OAuthEndpoints(httpClient, source.address_policy)
    const reply = await requestTokens(endpoints, source.token_endpoint, source.client, params)
    const scope = scopeUnion(reply.scope?.split(/[ ,]/) ?? pending.scope)
    await record.update((stored) => {
      retireTokens(stored)
      stored.active = { id: randomUUID(), by, source, scope, tokens: tokensFrom(reply, requestedAt) }
      stored.challenge = undefined
    })
    await this.recordChange('login', server, by, { issuer: source.issuer, scope })
    return this.status(server)
  }

  /**
   * Forgets a login, even to a server that the config no longer has, and asks the issuer to revoke its tokens. Returns
   * whether the issuer did.
   */
  async logout(server: string, by: string): Promise<{ revoked: boolean }> {
    const record = new LoginRecord(server, this.services)
    const noLogin = new LoginError(`The gateway has no login to "${server}". \`metegate login\` lists its logins.`)
    if ((await record.read()).active === undefined) throw noLogin
    const active = await record.update((stored) => {
      const { active: ended } = stored
      retireTokens(stored)
      Object.assign(stored, { active: undefined, pending: undefined, challenge: undefined })
      return ended
    })
    if (active === undefined) throw noLogin
    await this.recordChange('logout', server, by, { issuer: active.source.issuer })
    const { refresh_token, access_token } = active.tokens
    const tokens = refresh_token === undefined ? [access_token] : [refresh_token, access_token]
    const revoked = await Promise.all(tokens.map((token) => this.revoke(active.source, token)))
    return { revoked: revoked[0] === true }
  }

  /** Lists a server's tools under its login. */
  async tools(server: string): Promise<ListedTool[] | Failure> {
    const { config, httpClient } = this.services
    const { settings, login } = this.find(server)
    return listTools(settings, config.value, { httpClient, credentials: login })
  }

  private async status(server: string): Promise<LoginStatus> {
    const { login } = this.find(server)
    const [active, { challenge }] = [await login.active(), await login.record.read()]
    if (active === undefined) return { server, status: 'none', scope: [], wanted_scope: challenge?.scope ?? [] }
    const { source, scope, by, tokens } = active
    const hasRunOut = tokens.refresh_token === undefined && (tokens.expires_at ?? Infinity) <= this.services.store.now()
    const wanted_scope = challenge?.scope.filter((name) => !scope.includes(name)) ?? []
    return {
      server,
      status: active.lapsed || hasRunOut ? 'lapsed' : 'active',
      issuer: source.issuer,
      scope,
      wanted_scope,
      by,
    }
  }

  private find(server: string): { settings: ToolServerConfig; login: ServerLogin; url: URL } {
    const { tools } = this.services.config.value
    const settings = tools.get(server)
    if (settings === undefined) {
      throw new LoginError(`There is no server "${server}" under \`tools\` (it has: ${namesOrNone(tools.keys())}).`)
    }
    if (settings.url === undefined) throw new LoginError(`${server} has a \`command\`, and a login is for a \`url\`.`)
    if (!mayHaveLogin(settings)) {
      throw new LoginError(`${server} has an \`authorization\` header. Remove that from the config to use a login.`)
    }
    return { settings, login: new ServerLogin(server, settings, this.services), url: new URL(settings.url) }
  }

  /** Asks for the server's tools without a token. Its refusal says where its metadata is, and which scope it wants. */
  private async provokeChallenge(settings: ToolServerConfig): Promise<BearerChallenge | undefined> {
    const { config, httpClient } = this.services
    let challenge: BearerChallenge | undefined
    const credentials: ServerCredentials = {
      token: async () => undefined,
      async onRejected({ header }) {
        challenge ??= readChallenge(header)
        return undefined
      },
    }
    await listTools(settings, config.value, { httpClient, credentials })
    return challenge
  }

  /** A server on the public internet may lead the gateway only to other public addresses. */
  private async addressPolicyOf(url: URL): Promise<AddressPolicy> {
    const checking = this.services.httpClient.check(url.hostname, portOf(url), 'public')
    const isPrivate = await checking.then(
      () => false,
      (error) => error instanceof AddressForbidden,
    )
    return isPrivate ? 'private' : 'public'
  }

  /** Revokes a token (RFC 7009), and returns whether that worked. */
  private async revoke({ revocation_endpoint, address_policy, client }: TokenSource, token: string): Promise<boolean> {
    if (revocation_endpoint === undefined) return false
    const endpoints = new OAuthEndpoints(this.services.httpClient, address_policy)
    const reply = await postAsClient(endpoints, revocation_endpoint, client, { token }).catch(() => undefined)
    return reply !== undefined && reply.status < 300
  }

  private async recordChange(action: string, server: string, by: string, data: Record<string, unknown>): Promise<void> {
    await this.applyChange?.(server)
    const entry = { event: 'note', door: 'tools', action, target: server, by, data } as const
    await this.services.store.transact([], (tx) => tx.record(entry))
  }
}

function authorizationUrl(endpoint: string, pending: PendingLogin): string {
  const { source, redirect_uri, state, scope, code_verifier } = pending
  const params = {
    response_type: 'code',
    client_id: source.client.id,
    redirect_uri,
    state,
    code_challenge: hash('sha256', code_verifier, 'base64url'),
    code_challenge_method: 'S256',
    resource: source.resource,
    scope: scope.join(' '),
    // OpenID Connect Core, section 11: without this, the issuer ignores `offline_access`.
    prompt: scope.includes('offline_access') ? 'consent' : '',
  }
  const url = new URL(endpoint)
  for (const [name, value] of Object.entries(params)) if (value !== '') url.searchParams.set(name, value)
  return url.href
}

/** The code in an issuer's answer. Nothing in an answer that another issuer may have made is used (RFC 9207). */
function codeIn(answer: URLSearchParams, { source, expects_iss }: PendingLogin): string {
  const issuer = answer.get('iss')
  if (issuer === null ? expects_iss : issuer !== source.issuer) {
    throw new LoginError(`The answer does not name ${source.issuer} as its issuer, so it was not used.`)
  }
  const code = answer.get('code')
  if (code) return code
  const reason = describeError(Object.fromEntries(answer))
  throw new LoginError(`The authorization server granted nothing (${reason || 'it gave no reason'}).`)
}
