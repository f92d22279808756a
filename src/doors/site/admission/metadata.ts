// What a site says of itself: its metadata, its offers and the terms of a contract, as they go on the wire.
import { DEVICE_CODE, JWT_BEARER, JWT_TYPE, TOKEN_EXCHANGE } from '../../../admission/protocol.js'
import type { Quota } from '../../../grants/meters/meter.js'
import { CLASSES } from '../../../grants/operation.js'
import type { Terms } from '../../../grants/terms.js'
import { DPOP_ALGORITHMS } from '../auth/dpop.js'
import type { Site } from '../site.js'
import type { OAuthBody } from './oauth-reply.js'
import { classesOf, pathsOf, withOnlyClasses } from './offer.js'

export const RESOURCE_METADATA = '/.well-known/oauth-protected-resource'
export const SERVER_METADATA = '/.well-known/oauth-authorization-server'
export const TOKEN_PATH = '/.metegate/token'
export const REVOKE_PATH = '/.metegate/revoke'
export const DEVICE_PATH = '/.metegate/device'

/** The members that both kinds of metadata have. */
const CAPABILITIES = {
  scopes_supported: CLASSES,
  authorization_details_types_supported: ['admission'],
  dpop_signing_alg_values_supported: DPOP_ALGORITHMS,
}

/** Protected resource metadata (RFC 9728). A client discards it unless `resource` is the very URL that it asked for. */
export function resourceMetadata(site: Site, target: string): OAuthBody {
  return {
    resource: site.url + target,
    authorization_servers: [site.url],
    bearer_methods_supported: ['header'],
    ...CAPABILITIES,
  }
}

/** Authorization server metadata (RFC 8414), with the site's offers. */
export function serverMetadata(site: Site): OAuthBody {
  return {
    issuer: site.url,
    token_endpoint: site.url + TOKEN_PATH,
    revocation_endpoint: site.url + REVOKE_PATH,
    device_authorization_endpoint: site.url + DEVICE_PATH,
    grant_types_supported: [TOKEN_EXCHANGE, JWT_BEARER, DEVICE_CODE],
    response_types_supported: [],
    token_endpoint_auth_methods_supported: ['none'],
    revocation_endpoint_auth_methods_supported: ['none'],
    ...CAPABILITIES,
    admission_offers: describeOffers(site),
  }
}

/** The part of a refusal that says, to a program and to a model, how to get a contract. */
export function admissionInstructions(site: Site, status: number): OAuthBody {
  const exchange = `grant_type=${TOKEN_EXCHANGE}, subject_token_type=${JWT_TYPE} and subject_token=THE_JWT`
  const details = '[{"type":"admission","actions":["read"],"purpose":"why you are here"}]'
  const how = [
    `Get a JWT for the audience ${site.url} from the issuer of one of the offers.`,
    `POST a form to ${site.url}${TOKEN_PATH} with ${exchange}, and optionally authorization_details=${details}.`,
    'Repeat this request with "Authorization: Bearer ACCESS_TOKEN". When the token expires, exchange again.',
    `If you have no such identity, ${status === 429 ? 'wait for retry_after seconds' : 'stop: retrying will not help'}.`,
  ]
  const { contact } = site.config
  const instructions = site.offers.length > 0 ? how.join(' ') : 'This site offers no contracts. Stop.'
  return {
    instructions: contact === undefined ? instructions : `${instructions} To ask for access, contact ${contact}`,
    contact,
    token_endpoint: site.url + TOKEN_PATH,
    audience: site.url,
    offers: describeOffers(site),
  }
}

/** Describes the offers to anyone who asks, and so leaves out their `when` and `approve` rules. */
function describeOffers({ url, offers, trustedIssuers }: Site): OAuthBody[] {
  return offers.map(({ config, terms }) => {
    const issuer = trustedIssuers.find(({ name }) => name === config.issuer)?.issuer
    const offered = issuer?.kind === 'web-bot-auth' ? withOnlyClasses(terms, ['read']) : terms
    const { profile, dpop } = config
    return { profile, issuer: issuer?.issuer, identity: issuer?.kind, dpop, ...describeTerms(offered, url) }
  })
}

/** Describes terms in the form of `authorization_details`. Each path is prefixed with `siteUrl`. */
export function describeTerms(terms: Terms, siteUrl: string): OAuthBody {
  const open = terms.allowances.filter((allowance) => pathsOf(allowance).length > 0)
  const locations = (paths: string[]): string[] => [...new Set(paths)].map((path) => siteUrl + path)
  return {
    actions: classesOf(terms),
    locations: locations(open.flatMap(pathsOf)),
    limits: describeQuota(terms.limits),
    ttl: describeDuration(terms.ttl_ms),
    allowances: open.map((allowance) => ({
      name: allowance.name,
      action: allowance.class,
      locations: locations(pathsOf(allowance)),
      except: allowance.scope.except && locations(allowance.scope.except.filter((path) => path.startsWith('/'))),
      methods: allowance.scope.methods,
      limits: describeQuota(allowance.quota),
    })),
  }
}

/** Describes a quota as a config or `authorization_details` would spell it. */
function describeQuota({ totals, rate, in_flight }: Quota): OAuthBody {
  const { calls, writes, bytes, ...spend } = totals
  const per = rate && describeDuration(rate.per_ms).replace(/^1(?=\D)/, '')
  const priced = Object.keys(spend).length > 0
  return { calls, writes, bytes, spend: priced ? spend : undefined, rate: rate && `${rate.count}/${per}`, in_flight }
}

const DURATION_UNITS = Object.entries({ h: 3_600_000, min: 60_000, s: 1000 })

function describeDuration(ms: number): string {
  const [unit, length] = DURATION_UNITS.find(([, length]) => ms % length === 0) ?? ['ms', 1]
  return `${ms / length}${unit}`
}
