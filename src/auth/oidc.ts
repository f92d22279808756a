// Signs people in at an OpenID Connect provider, by the authorization code flow with PKCE.
//
// The gateway keeps nothing between the two halves of a sign-in, so any node can finish what another started. The
// browser makes a random secret and keeps it. The state, the nonce and the code verifier are all derived from it.

import { createHmac } from 'node:crypto'
import * as client from 'openid-client'
import type { OidcConfig } from '../config/sections/oidc.js'
import { Refusal } from '../grants/refusal.js'
import { sendAndRead } from '../http/client/buffered.js'
import type { HttpClient } from '../http/client/client.js'
import { headerPairs } from '../http/headers.js'
import { isSafeFromTampering } from '../syntax/loopback.js'
import type { Claims } from './claims.js'

/** Limits one call to the provider, for which a person is waiting. The value is a round guess. */
const TIMEOUT_MS = 10_000
/** Limits one reply of the provider. It is a round guess, with room for thousands of groups. */
const MAX_REPLY_BYTES = 2 ** 20
/** Each of these is asked for only if the provider lists it, since some refuse a scope that they do not know. */
const USUAL_SCOPES = ['email', 'profile', 'groups']

export interface SignInAttempt {
  secret: string
  redirectUri: string
}

/** The address of the provider's page at which the person signs in. */
export async function authorizationUrl(
  settings: OidcConfig,
  httpClient: HttpClient,
  { secret, redirectUri }: SignInAttempt,
): Promise<string> {
  const provider = await discover(settings, httpClient)
  const { scopes_supported = ['email', 'profile'] } = provider.serverMetadata()
  const scopes = settings.scopes ?? USUAL_SCOPES.filter((scope) => scopes_supported.includes(scope))
  const url = client.buildAuthorizationUrl(provider, {
    redirect_uri: redirectUri,
    scope: [...new Set(['openid', ...scopes])].join(' '),
    state: derive(secret, 'state'),
    nonce: derive(secret, 'nonce'),
    code_challenge: await client.calculatePKCECodeChallenge(derive(secret, 'verifier')),
    code_challenge_method: 'S256',
  })
  return url.href
}

/** Redeems the query with which the provider sent the browser back, and returns the person's claims. */
export async function claimsFor(
  settings: OidcConfig,
  httpClient: HttpClient,
  { secret, redirectUri }: SignInAttempt,
  query: string,
): Promise<Claims | Refusal> {
  const callback = new URL(redirectUri)
  callback.search = query
  const expectedState = derive(secret, 'state')
  if (callback.searchParams.get('state') !== expectedState) {
    return new Refusal('forbidden', 'This sign-in was started in another tab or browser. Sign in again.')
  }
  const provider = await discover(settings, httpClient)
  const checks = { expectedState, expectedNonce: derive(secret, 'nonce'), pkceCodeVerifier: derive(secret, 'verifier') }
  const tokens = await client.authorizationCodeGrant(provider, callback, checks)
  const claims = tokens.claims()
  if (claims === undefined) throw new Error('it sent no ID token')
  if (provider.serverMetadata().userinfo_endpoint === undefined) return claims
  // OpenID Connect Core, section 5.4: in this flow, the claims that scopes ask for come from the UserInfo endpoint.
  return { ...(await client.fetchUserInfo(provider, tokens.access_token, claims.sub)), ...claims }
}

/** Says why a sign-in failed, in the provider's words where it gave any. */
export function describeFailure(error: unknown): string {
  if (error instanceof client.AuthorizationResponseError || error instanceof client.ResponseBodyError) {
    return [error.error, error.error_description].filter(Boolean).join(': ')
  }
  if (error instanceof client.WWWAuthenticateChallengeError) return 'it does not accept client_id and client_secret'
  if (!(error instanceof Error)) return String(error)
  if (error.cause instanceof Response) return `${error.message} (${error.cause.status})`
  return error.cause instanceof Error ? describeFailure(error.cause) : error.message
}

/** Sign-ins are rare, so the provider's metadata and keys are read afresh for each. */
function discover(
  { issuer, client_id, client_secret }: OidcConfig,
  httpClient: HttpClient,
): Promise<client.Configuration> {
  return client.discovery(new URL(issuer), client_id, undefined, clientAuthentication(client_secret), {
    [client.customFetch]: fetchThrough(httpClient),
    // `fetchThrough` makes the check for https, with an exception for loopback.
    execute: [client.allowInsecureRequests, client.enableNonRepudiationChecks],
  })
}

function clientAuthentication(secret: string | undefined): client.ClientAuth {
  if (secret === undefined) return client.None()
  return (server, ...rest) => {
    const hasBasic = server.token_endpoint_auth_methods_supported?.includes('client_secret_basic') ?? true
    return (hasBasic ? client.ClientSecretBasic : client.ClientSecretPost)(secret)(server, ...rest)
  }
}

/** Sends the library's requests as the gateway sends all others, and so through its upstream proxy. */
function fetchThrough(httpClient: HttpClient): client.CustomFetch {
  return async (url, { headers, body }) => {
    if (!isSafeFromTampering(url)) throw new Error(`its metadata names ${url}, which is not https`)
    const request = { url, headers, body: body?.toString(), addressPolicy: 'any', timeoutMs: TIMEOUT_MS } as const
    const reply = await sendAndRead(httpClient, request, MAX_REPLY_BYTES)
    if (reply.truncated) throw new Error(`${url} sent more than the limit of ${MAX_REPLY_BYTES / 2 ** 20} MiB`)
    return new Response(reply.body.toString() || null, { status: reply.status, headers: headerPairs(reply.headers) })
  }
}

function derive(secret: string, purpose: string): string {
  return createHmac('sha256', secret).update(purpose).digest('base64url')
}
