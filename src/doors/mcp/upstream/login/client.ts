// The gateway as a client of an authorization server: its registration, and its requests for tokens.
import { z } from 'zod'
import type { ServerOAuthConfig } from '../../../../config/sections/tools.js'
import type { IssuerMetadata } from './discovery.js'
import { describeReply, errorCodeOf, type JsonReply, LoginError, type OAuthEndpoints } from './endpoints.js'

/** The ways to authenticate at a token endpoint, with the one that is preferred for registering first. */
const AUTH_METHODS = ['none', 'client_secret_basic', 'client_secret_post'] as const
/** These errors say nothing against the refresh token, which may work later. */
const TRANSIENT_ERRORS = ['server_error', 'temporarily_unavailable', 'slow_down']

const token = z.string().regex(/^[\x20-\x7e]+$/)

const registrationReply = z.object({
  client_id: token,
  client_secret: token.optional().catch(undefined),
  token_endpoint_auth_method: z.enum(AUTH_METHODS).optional().catch(undefined),
})

const tokenReply = z.object({
  access_token: token,
  refresh_token: token.optional().catch(undefined),
  expires_in: z.coerce.number().positive().optional().catch(undefined),
  scope: z.string().optional().catch(undefined),
})

export type TokenReply = z.output<typeof tokenReply>

export interface OAuthClient {
  id: string
  secret?: string
  auth_method: (typeof AUTH_METHODS)[number]
}

/** The token endpoint has refused the code or the refresh token, so asking again is useless. */
export class GrantRefused extends LoginError {}

/** The client that the config names. Without one, this registers a new client (RFC 7591). */
export async function obtainClient(
  endpoints: OAuthEndpoints,
  metadata: IssuerMetadata,
  { client_id, client_secret }: Partial<ServerOAuthConfig>,
  request: { redirect_uri: string; scope: string[] },
): Promise<OAuthClient> {
  if (client_id !== undefined) return clientOf(metadata, client_id, client_secret)
  const cure = 'Register a client with the provider, and put it in `oauth: { client_id: ID, client_secret: SECRET }`.'
  if (metadata.registration_endpoint === undefined) {
    throw new LoginError(`The authorization server ${metadata.issuer} lets no client register itself. ${cure}`)
  }
  const offered = metadata.token_endpoint_auth_methods_supported
  const method = AUTH_METHODS.find((each) => offered?.includes(each)) ?? 'none'
  const reply = await endpoints.post(metadata.registration_endpoint, {
    client_name: 'Metegate',
    application_type: 'native',
    redirect_uris: [request.redirect_uri],
    grant_types: ['authorization_code', 'refresh_token'],
    response_types: ['code'],
    token_endpoint_auth_method: method,
    scope: request.scope.join(' ') || undefined,
  })
  const registered = registrationReply.safeParse(reply.json).data
  if (registered === undefined) {
    throw new LoginError(`${metadata.registration_endpoint} registered no client (${describeReply(reply)}). ${cure}`)
  }
  const client = clientOf(metadata, registered.client_id, registered.client_secret)
  return { ...client, auth_method: (client.secret && registered.token_endpoint_auth_method) || client.auth_method }
}

/** Exchanges a code or a refresh token. Throws `GrantRefused` if the endpoint will never take it. */
export async function requestTokens(
  endpoints: OAuthEndpoints,
  url: string,
  client: OAuthClient,
  params: Record<string, string>,
): Promise<TokenReply> {
  const reply = await postAsClient(endpoints, url, client, params)
  const tokens = reply.status === 200 ? tokenReply.safeParse(reply.json).data : undefined
  if (tokens !== undefined) return tokens
  // Some providers refuse with the status 200, so the code decides.
  const code = errorCodeOf(reply)
  const isFinal = code !== undefined && !TRANSIENT_ERRORS.includes(code) && reply.status <= 403
  throw new (isFinal ? GrantRefused : LoginError)(`${url} gave no token (${describeReply(reply)}).`)
}

/** Sends a form with the client's credentials (RFC 6749, section 2.3.1). */
export function postAsClient(
  endpoints: OAuthEndpoints,
  url: string,
  { id, secret = '', auth_method }: OAuthClient,
  params: Record<string, string>,
): Promise<JsonReply> {
  const form = new URLSearchParams(params)
  if (auth_method === 'client_secret_basic') {
    const credentials = btoa(`${encodeURIComponent(id)}:${encodeURIComponent(secret)}`)
    return endpoints.post(url, form, { authorization: `Basic ${credentials}` })
  }
  form.set('client_id', id)
  if (auth_method === 'client_secret_post') form.set('client_secret', secret)
  return endpoints.post(url, form)
}

/** A client with a secret uses it if the issuer takes one. An issuer that names no method takes Basic (RFC 8414). */
function clientOf(metadata: IssuerMetadata, id: string, secret: string | undefined): OAuthClient {
  const offered = metadata.token_endpoint_auth_methods_supported ?? ['client_secret_basic']
  const withSecret = AUTH_METHODS.find((method) => method !== 'none' && offered.includes(method))
  return { id, secret, auth_method: (secret && withSecret) || 'none' }
}
