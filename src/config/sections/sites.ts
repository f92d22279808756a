import { readFileSync } from 'node:fs'
import { resolve } from 'node:path'
import ipaddr from 'ipaddr.js'
import { z } from 'zod'
import { pricedByArgs } from '../../grants/scope/match.js'
import { compileRule } from '../../grants/scope/rule.js'
import type { Terms } from '../../grants/terms.js'
import { messageOf } from '../../syntax/messages.js'

import type { Issue } from '../issues.js'
import { count, duration, endpoint, list, name, origin, period, rule, scalar, section } from '../values.js'
import { classKeys } from './classes.js'
import { contact } from './egress.js'
import { claimsRule, type Issuer, isUrl, parseKeySet } from './issuers.js'
import { externalAttestations, scopeKeys } from './profile.js'
import { certificate } from './tls.js'

/** A site's tokens are short-lived, so that one that leaks is soon useless. */
const MAX_TOKEN_TTL_MS = 5 * 60_000

const range = scalar('an address or a range, such as 10.0.0.0/8', (written) => {
  const text = written.trim()
  const cidr = text.includes('/') ? text : `${text}/${text.includes(':') ? 128 : 32}`
  return ipaddr.IPv4.isValidCIDRFourPartDecimal(cidr) || ipaddr.IPv6.isValidCIDR(cidr) ? cidr : undefined
})

const prefixLength = (most: number): z.ZodType<number> =>
  count.refine((length) => length <= most, `must be at most ${most}`)

const open = section({ paths: scopeKeys.paths.unwrap(), methods: scopeKeys.methods, except: scopeKeys.except })

const anonymous = section({
  profile: name,
  from: list(range).optional(),
  when: rule(['address', 'user_agent', 'headers']).optional(),
  agents: z.union([z.boolean(), z.literal('only')], { error: 'expected true, false or only' }).default(false),
  ipv4_prefix: prefixLength(32).default(32),
  ipv6_prefix: prefixLength(128).default(56),
})

const approve = z.union(
  [z.literal('orchestrator'), section({ policy: rule(['claims', 'actions']) }), ...externalAttestations],
  { error: 'expected orchestrator, { policy: CEL }, { engine: URL } or { quorum: N, from: GROUP }' },
)

const offer = section({
  profile: name,
  issuer: name,
  when: claimsRule.optional(),
  dpop: z.boolean().default(false),
  approve: approve.prefault({ quorum: 1 }),
})

export const site = section({
  listen: endpoint,
  tls: certificate.optional(),
  url: origin.optional(),
  contact: contact.optional(),
  origin: origin.optional(),
  forward_auth: z.enum(['nginx', 'caddy', 'traefik', 'envoy']).optional(),
  mode: z.enum(['enforce', 'observe']).default('enforce'),
  trusted_proxies: list(range).optional(),
  token_ttl: period.refine((ms) => ms >= 1000 && ms <= MAX_TOKEN_TTL_MS, 'must be from 1s to 5m').prefault('5m'),
  max_wait: duration.prefault('15s'),
  open: list(open).default([]),
  anonymous: list(anonymous).default([]),
  offers: list(offer).default([]),
  ...classKeys,
}).refine(
  (written) => (written.origin === undefined) !== (written.forward_auth === undefined),
  'give either `origin`, to forward requests to, or `forward_auth`, for an edge that forwards them itself',
)

export type SiteConfig = z.output<typeof site>
export type OfferConfig = z.output<typeof offer>
export type AnonymousConfig = z.output<typeof anonymous>

interface SiteSections {
  sites: Map<string, SiteConfig>
  issuers: Map<string, Issuer>
  profiles: Map<string, Terms>
}

/** Checks sites, issuers, profiles and the files that they name against each other. */
export function siteIssues(config: SiteSections, directory: string): Issue[] {
  const issues: Issue[] = []
  const report = (message: string | undefined, ...path: PropertyKey[]): void => {
    if (message !== undefined) issues.push({ path, message })
  }
  for (const [key, { jwks }] of config.issuers) {
    if (jwks !== undefined && !isUrl(jwks)) report(keyFileProblem(resolve(directory, jwks)), 'issuers', key, 'jwks')
  }
  for (const [key, site] of config.sites) {
    site.offers.forEach((offer, index) => {
      report(profileProblem(config, site, offer.profile) ?? offerProblem(config, offer), 'sites', key, 'offers', index)
    })
    site.anonymous.forEach(({ profile }, index) => {
      const needsApproval = config.profiles.get(profile)?.allowances.find((allowance) => allowance.approve !== 'none')
      const approvalProblem =
        needsApproval &&
        `"${needsApproval.name}" of profile "${profile}" needs approval, which a visitor cannot wait for`
      report(profileProblem(config, site, profile) ?? approvalProblem, 'sites', key, 'anonymous', index)
    })
    if (site.forward_auth === undefined) continue
    if (site.url === undefined) report('a check needs `url`, the public address of the edge', 'sites', key)
    if ([...site.read, ...site.write, ...site.irreversible].some(({ when }) => readsArgs(when))) {
      report('a forward-auth check cannot see a body, so a class rule cannot read `args`', 'sites', key)
    }
  }
  return issues
}

function keyFileProblem(file: string): string | undefined {
  try {
    parseKeySet(readFileSync(file))
    return undefined
  } catch (error) {
    return `cannot use ${file}: ${messageOf(error)}`
  }
}

function profileProblem({ profiles }: SiteSections, site: SiteConfig, profile: string): string | undefined {
  const terms = profiles.get(profile)
  if (terms === undefined) return `there is no profile "${profile}"`
  if (!terms.allowances.some(({ scope }) => scope.paths)) return `profile "${profile}" has no allowance with \`paths\``
  const unseen = site.forward_auth === undefined ? undefined : forwardAuthProblem(terms)
  return unseen && `a forward-auth check ${unseen} of profile "${profile}"; remove that, or run Metegate inline`
}

/** What these terms need that a forward-auth check cannot do. The text completes "a forward-auth check …". */
function forwardAuthProblem({ limits, pool, allowances }: Terms): string | undefined {
  const quotas = [limits, pool?.quota, ...allowances.map(({ quota }) => quota)]
  if (quotas.some((quota) => quota?.in_flight))
    return 'cannot see a request end, so it cannot keep the `in_flight` limit'
  if (quotas.some((quota) => quota?.totals.bytes !== undefined))
    return 'cannot see a body, so it cannot count the `bytes`'
  const reader = allowances.find((one) => one.approve !== 'none' || pricedByArgs(one) || readsArgs(one.scope.when))
  return reader && `cannot see a body, which is needed for the rule, cost or approval in "${reader.name}"`
}

function readsArgs(source: string | undefined): boolean {
  return source !== undefined && compileRule(source).variables.has('args')
}

/** The claims of a GitHub Actions token that say whose job it is. */
const OWNER_CLAIM = /\b(repository(_id|_owner|_owner_id)?|enterprise(_id)?|(job_)?workflow_ref|sub)\b/

/** The claims of a job in a repository that the site's owner has never heard of. No offer may accept them. */
const STRANGER = {
  sub: 'repo:-/-:ref:refs/heads/main',
  repository: '-/-',
  repository_id: '0',
  repository_owner: '-',
  repository_owner_id: '0',
  workflow_ref: '-/-/.github/workflows/ci.yml@refs/heads/main',
  job_workflow_ref: '-/-/.github/workflows/ci.yml@refs/heads/main',
  ref: 'refs/heads/main',
  event_name: 'push',
  environment: 'production',
}

function admitsStrangers(when: string | undefined): boolean {
  return !when || !OWNER_CLAIM.test(when) || compileRule(when).test({ claims: STRANGER }) === true
}

function offerProblem({ issuers, profiles }: SiteSections, offer: OfferConfig): string | undefined {
  const { profile, when, dpop } = offer
  const issuer = issuers.get(offer.issuer)
  if (issuer === undefined) return `there is no issuer "${offer.issuer}"`
  if (issuer.public && admitsStrangers(when)) {
    const example = `when: claims.repository_owner_id == '1234'`
    return `anyone can get a token from ${issuer.issuer}, so the offer needs a condition on the repository or its owner, such as \`${example}\``
  }
  if (issuer.kind !== 'web-bot-auth') return undefined
  if (dpop) return 'a bot signs each request and holds no token, so `dpop` does not apply'
  const reads = profiles.get(profile)?.allowances.some(({ class: kind, scope }) => kind === 'read' && scope.paths)
  return reads ? undefined : `a bot's signature gets a read-only contract, and profile "${profile}" allows no reads`
}
