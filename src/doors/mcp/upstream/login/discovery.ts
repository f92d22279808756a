// Finds a server's authorization server, by the server's metadata (RFC 9728) and then the issuer's (RFC 8414).
import { z } from 'zod'
import { httpUrl } from '../../../../config/values.js'
import { isSafeFromTampering } from '../../../../syntax/loopback.js'
import { LoginError, type OAuthEndpoints } from './endpoints.js'

const strings = z.array(z.string()).optional().catch(undefined)
const optionalUrl = httpUrl.optional().catch(undefined)

const resourceMetadata = z.object({
  resource: httpUrl,
  authorization_servers: z.array(httpUrl).default([]),
  scopes_supported: strings,
})

const issuerMetadata = z.object({
  issuer: z.string(),
  authorization_endpoint: httpUrl,
  token_endpoint: httpUrl,
  registration_endpoint: optionalUrl,
  revocation_endpoint: optionalUrl,
  scopes_supported: strings,
  code_challenge_methods_supported: strings,
  token_endpoint_auth_methods_supported: strings,
  authorization_response_iss_parameter_supported: z.boolean().optional().catch(undefined),
})

export type IssuerMetadata = z.output<typeof issuerMetadata>

export interface Discovery {
  /** The resource indicator (RFC 8707), which binds tokens to this server. */
  resource: string
  /** The scopes that the server says it knows. */
  scopes: string[] | undefined
  metadata: IssuerMetadata
}

/** `metadataUrl` comes from the server's challenge. `configuredIssuer` replaces the one that the server names. */
export async function discover(
  endpoints: OAuthEndpoints,
  url: URL,
  metadataUrl: string | undefined,
  configuredIssuer: string | undefined,
): Promise<Discovery> {
  const described = await findResourceMetadata(endpoints, url, metadataUrl)
  const namedIssuer = configuredIssuer ?? described?.authorization_servers[0]
  const issuer = new URL(namedIssuer ?? url.origin)
  checkTransport(issuer.href, url)
  const found = await firstDocument(endpoints, issuerMetadataUrls(issuer), issuerMetadata)
  if (found === undefined && namedIssuer !== undefined) {
    throw new LoginError(`The authorization server ${namedIssuer} publishes no metadata.`)
  }
  if (found !== undefined && namedIssuer !== undefined && !isSameIssuer(found.issuer, namedIssuer)) {
    throw new LoginError(`The metadata of ${namedIssuer} claims to be that of ${found.issuer}, so it was not used.`)
  }
  // An operator who names the issuer vouches for it. Some support PKCE and do not say so.
  const methods = found?.code_challenge_methods_supported ?? (configuredIssuer || !found ? ['S256'] : [])
  if (!methods.includes('S256')) {
    const cure = 'If you know that it does, name it in `oauth.issuer`.'
    throw new LoginError(
      `The authorization server ${issuer.href} does not say that it supports PKCE with S256. ${cure}`,
    )
  }
  const metadata = found ?? defaultEndpoints(url.origin)
  const { authorization_endpoint, token_endpoint, registration_endpoint, revocation_endpoint } = metadata
  for (const endpoint of [authorization_endpoint, token_endpoint, registration_endpoint, revocation_endpoint]) {
    if (endpoint !== undefined) checkTransport(endpoint, url)
  }
  const resource = described?.resource ?? url.origin + url.pathname.replace(/^\/$/, '')
  return { resource, scopes: described?.scopes_supported, metadata }
}

/** Servers and operators often write an issuer with a final slash that its own metadata lacks. */
export function isSameIssuer(one: string, other: string): boolean {
  return one.replace(/\/$/, '') === other.replace(/\/$/, '')
}

async function findResourceMetadata(
  endpoints: OAuthEndpoints,
  url: URL,
  metadataUrl: string | undefined,
): Promise<z.output<typeof resourceMetadata> | undefined> {
  const named = httpUrl.safeParse(metadataUrl).data
  if (named !== undefined) checkTransport(named, url)
  const wellKnown = `${url.origin}/.well-known/oauth-protected-resource`
  const places = [...(named === undefined ? [] : [named]), wellKnown + pathOf(url), wellKnown]
  const described = await firstDocument(endpoints, places, resourceMetadata)
  if (described === undefined) return undefined
  // A server that could name another as its resource would be handed tokens that are good at that other server.
  const resource = new URL(described.resource)
  if (resource.origin === url.origin && `${pathOf(url)}/`.startsWith(`${pathOf(resource)}/`)) return described
  throw new LoginError(`The server's metadata describes ${described.resource}, which is not the server's \`url\`.`)
}

/** The places of an issuer's metadata, in the order that MCP prescribes. */
function issuerMetadataUrls(issuer: URL): string[] {
  const path = pathOf(issuer)
  return [
    `${issuer.origin}/.well-known/oauth-authorization-server${path}`,
    `${issuer.origin}/.well-known/openid-configuration${path}`,
    `${issuer.origin}${path}/.well-known/openid-configuration`,
  ]
}

/** A server of revision 2025-03-26 may publish no metadata, and then has these endpoints. */
function defaultEndpoints(origin: string): IssuerMetadata {
  return {
    issuer: origin,
    authorization_endpoint: `${origin}/authorize`,
    token_endpoint: `${origin}/token`,
    registration_endpoint: `${origin}/register`,
  }
}

/** The first of these places that has such a document. Sites answer the others with anything, even a page of HTML. */
async function firstDocument<T>(
  endpoints: OAuthEndpoints,
  places: string[],
  schema: z.ZodType<T>,
): Promise<T | undefined> {
  for (const place of new Set(places)) {
    const { status, json } = await endpoints.get(place)
    const document = status === 200 ? schema.safeParse(json).data : undefined
    if (document !== undefined) return document
  }
  return undefined
}

/** Codes and tokens cross a network without TLS only if the operator has chosen that for the server itself. */
function checkTransport(endpoint: string, server: URL): void {
  if (server.protocol === 'http:' || isSafeFromTampering(endpoint)) return
  throw new LoginError(`The login would go through ${endpoint}, which is not https.`)
}

function pathOf({ pathname }: URL): string {
  return pathname.replace(/\/$/, '')
}
