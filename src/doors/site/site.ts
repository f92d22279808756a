import { resolve } from 'node:path'
import ipaddr from 'ipaddr.js'
import { KeySet } from '../../auth/key-set.js'
import type { Config } from '../../config/config.js'
import { type Issuer, isUrl } from '../../config/sections/issuers.js'
import type { SiteConfig } from '../../config/sections/sites.js'
import type { Services } from '../../gate/services.js'
import { compileRule } from '../../grants/scope/rule.js'
import { CompiledScope } from '../../grants/scope/scope.js'
import type { Terms } from '../../grants/terms.js'
import { Classifier } from '../../relay/classify.js'
import { compileOffer, type Offer } from './admission/offer.js'
import { visitorTermsOf } from './admission/visitor-share.js'
import { type AnonymousRule, compileAnonymousRule } from './auth/anonymous.js'
import type { IpRange } from './auth/client-address.js'
import type { TrustedIssuer } from './auth/workload.js'

const LOOPBACK = ['127.0.0.0/8', '::1/128']

/** One entry of the config's `sites`, compiled. */
export interface Site {
  name: string
  config: SiteConfig
  /** The site's public origin, which is also the audience of identity tokens. `host` and `scheme` are its parts. */
  url: string
  host: string
  scheme: string
  /** The `Host` header that the origin server is sent. */
  originHost: string
  classifier: Classifier
  /** The routes that need no contract. One that names no methods is open to reads only. */
  open: { scope: CompiledScope; anyClass: boolean }[]
  anonymousRules: AnonymousRule[]
  offers: Offer[]
  /** The entries of `issuers` that the offers name, then others for the same issuers, whose bars apply too. */
  trustedIssuers: TrustedIssuer[]
  trustedProxies: IpRange[]
}

/** Compiles the issuers. One that a reload has not changed keeps its keys, which may be the last good ones. */
export function compileIssuers(
  config: Config,
  earlier: Map<string, TrustedIssuer> | undefined,
  { httpClient, log }: Services,
): Map<string, TrustedIssuer> {
  const compile = (name: string, written: Issuer): TrustedIssuer => {
    const { jwks } = written
    const issuer = jwks === undefined || isUrl(jwks) ? written : { ...written, jwks: resolve(config.directory, jwks) }
    const known = earlier?.get(name)
    const isUnchanged = known !== undefined && JSON.stringify(known.issuer) === JSON.stringify(issuer)
    if (isUnchanged && isUrl(jwks ?? issuer.issuer)) return known
    const keys = new KeySet(issuer, httpClient, (error) =>
      log.warn({ err: error, issuer: name }, "an issuer's keys could not be loaded"),
    )
    return { name, issuer, keys, subject: compileRule(issuer.subject), workload: compileRule(issuer.workload) }
  }
  return new Map([...config.issuers].map(([name, issuer]) => [name, compile(name, issuer)]))
}

/** `listeningUrl` is the site's public origin if the config gives no `url`. */
export function compileSite(
  name: string,
  config: SiteConfig,
  listeningUrl: string,
  profiles: Map<string, Terms>,
  issuers: Map<string, TrustedIssuer>,
): Site {
  const { origin: url, host, protocol } = new URL(config.url ?? listeningUrl)
  const isReverseProxy = config.origin !== undefined
  const profile = (key: string): Terms => {
    const terms = profiles.get(key)
    if (terms === undefined) throw new Error(`the config was loaded without its profile ${key}`)
    return terms
  }
  const visitor = visitorTermsOf(config, profiles)
  const named = [...issuers.values()].filter((one) => config.offers.some((offer) => offer.issuer === one.name))
  const identityOf = ({ issuer }: TrustedIssuer): string => `${issuer.kind} ${issuer.issuer}`
  const sameIssuers = [...issuers.values()].filter((one) => named.map(identityOf).includes(identityOf(one)))
  return {
    name,
    config,
    url,
    host,
    scheme: protocol.slice(0, -1),
    // An origin that is reached over TLS has a certificate for its own name, and expects to be called by it.
    originHost: config.origin?.startsWith('https:') ? new URL(config.origin).host : host,
    classifier: new Classifier(config),
    open: config.open.map((scope) => ({ scope: new CompiledScope(scope), anyClass: scope.methods !== undefined })),
    anonymousRules: config.anonymous.map((rule) => compileAnonymousRule(rule, profile(rule.profile), isReverseProxy)),
    offers: config.offers.map((offer) => compileOffer(offer, profile(offer.profile), isReverseProxy, visitor)),
    trustedIssuers: [...new Set([...named, ...sameIssuers])],
    trustedProxies: (config.trusted_proxies ?? (isReverseProxy ? [] : LOOPBACK)).map((range) =>
      ipaddr.parseCIDR(range),
    ),
  }
}
