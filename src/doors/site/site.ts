// A site of the config, compiled.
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
import { type AnonymousRule, compileAnonymousRule } from './auth/anonymous.js'
import type { IpRange } from './auth/client-address.js'
import type { TrustedIssuer } from './auth/workload.js'

const LOOPBACK = ['127.0.0.0/8', '::1/128']

export interface Site {
  name: string
  config: SiteConfig
  /** The public origin, which is also the audience of identity tokens; and its host and scheme. */
  url: string
  host: string
  scheme: string
  /** The `Host` that the origin is sent. */
  originHost: string
  classifier: Classifier
  /** A route that names no methods is open to reads only. */
  open: { scope: CompiledScope; anyClass: boolean }[]
  anonymousRules: AnonymousRule[]
  offers: Offer[]
  /** The issuers that its offers name, and after them other entries for the same ones, under which a bar may stand. */
  trustedIssuers: TrustedIssuer[]
  trusted: IpRange[]
}

/** Issuers by name. One that a reload leaves as it was keeps its keys, which may be the last good ones. */
export function compileIssuers(
  config: Config,
  earlier: Map<string, TrustedIssuer> | undefined,
  { httpClient, log }: Services,
): Map<string, TrustedIssuer> {
  const compile = (name: string, written: Issuer): TrustedIssuer => {
    const { jwks } = written
    const issuer = jwks === undefined || isUrl(jwks) ? written : { ...written, jwks: resolve(config.directory, jwks) }
    const known = earlier?.get(name)
    if (known !== undefined && isUrl(jwks ?? issuer.issuer) && JSON.stringify(known.issuer) === JSON.stringify(issuer))
      return known
    const keys = new KeySet(issuer, httpClient, (error) =>
      log.warn({ err: error, issuer: name }, "an issuer's keys could not be loaded"),
    )
    return { name, issuer, keys, subject: compileRule(issuer.subject), workload: compileRule(issuer.workload) }
  }
  return new Map([...config.issuers].map(([name, issuer]) => [name, compile(name, issuer)]))
}

/** `listening` stands in for a `url` that the config leaves out. */
export function compileSite(
  name: string,
  config: SiteConfig,
  listening: string,
  profiles: Map<string, Terms>,
  issuers: Map<string, TrustedIssuer>,
): Site {
  const { origin: url, host, protocol } = new URL(config.url ?? listening)
  const inline = config.origin !== undefined
  const profile = (key: string): Terms => {
    const terms = profiles.get(key)
    if (terms === undefined) throw new Error(`the config was loaded without its profile ${key}`)
    return terms
  }
  const named = [...issuers.values()].filter((one) => config.offers.some((offer) => offer.issuer === one.name))
  const nameOf = ({ issuer }: TrustedIssuer): string => `${issuer.kind} ${issuer.issuer}`
  const alike = [...issuers.values()].filter((one) => named.map(nameOf).includes(nameOf(one)))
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
    anonymousRules: config.anonymous.map((rule) => compileAnonymousRule(rule, profile(rule.profile), inline)),
    offers: config.offers.map((offer) => compileOffer(offer, profile(offer.profile), inline)),
    trustedIssuers: [...new Set([...named, ...alike])],
    trusted: (config.trusted_proxies ?? (inline ? [] : LOOPBACK)).map((range) => ipaddr.parseCIDR(range)),
  }
}
