import type { Config } from '../../config/config.js'
import type { ApiConfig } from '../../config/sections/apis.js'
import type { Lineage } from '../../gate/lineage.js'
import { Refusal } from '../../grants/refusal.js'
import { normalisePath, type Path, readPath } from '../../grants/scope/path.js'
import { globTest, originKey, originOf } from '../../grants/scope/pattern.js'
import type { CompiledTerms } from '../../grants/terms.js'
import { Classifier } from '../../relay/classify.js'
import type { Destination } from '../../relay/describe.js'
import { credentialsOf, type HostSecrets, type Secrets } from '../../relay/redact/host-secrets.js'
import { type AccessTokens, clientBasic } from './oauth.js'
import type { SharedTokens } from './shared-tokens.js'

/** One entry of the config's `apis`, compiled. */
export interface UpstreamApi extends Readonly<Pick<URL, 'origin' | 'host' | 'hostname'>> {
  readonly name: string
  readonly config: ApiConfig
  /** The path of the API's URL, without a final slash. */
  readonly base: string
  readonly classifier: Classifier
  /** The API's own OAuth tokens. It is unset if the API does not use OAuth. */
  readonly tokens: AccessTokens | undefined
  /** The OAuth tokens of all nodes, which replies are searched for. It is unset if no API at this host uses OAuth. */
  readonly sharedTokens: SharedTokens | undefined
  /** Whether the gateway adds credentials to the agent's requests. */
  readonly hasCredentials: boolean
  /** The secrets of the API's whole host. It is unset if that host has never been sent one. */
  readonly secrets: Secrets | undefined
}

/** The APIs of one config, by name and by URL. */
export class ApiRegistry {
  private readonly byName = new Map<string, UpstreamApi>()
  /** Each list has the API with the longest URL first. */
  private readonly byOrigin = new Map<string, UpstreamApi[]>()
  /** Caches which APIs the scopes of a grant's terms name. */
  private readonly namedByTerms = new WeakMap<CompiledTerms, Set<UpstreamApi>>()

  /** Without `sharedTokens`, requests to the APIs can be described but not sent, since they get no access tokens. */
  constructor({ apis, secrets: known }: Config, secrets: HostSecrets, sharedTokens?: SharedTokens) {
    const entries = [...apis].map(([name, config]) => {
      const credentials = credentialsOf(config.url, config.headers, known.values)
      if (config.oauth) credentials.push(config.oauth.client_secret, clientBasic(config.oauth))
      return { name, config, url: new URL(config.url), credentials }
    })
    secrets.configure(entries.map(({ url, credentials }) => ({ hostname: url.hostname, credentials })))
    const oauthHosts = new Set(entries.filter(({ config }) => config.oauth).map(({ url }) => url.hostname))
    for (const { name, config, url, credentials } of entries) {
      const { origin, host, hostname } = url
      const api = {
        name,
        config,
        origin,
        host,
        hostname,
        base: url.pathname.replace(/\/+$/, ''),
        classifier: new Classifier(config),
        tokens: config.oauth && sharedTokens?.forApi(name, hostname, config.oauth),
        sharedTokens: oauthHosts.has(hostname) ? sharedTokens : undefined,
        hasCredentials: credentials.length > 0,
        secrets: secrets.of(hostname),
      }
      this.byName.set(name, api)
      const atOrigin = [...(this.byOrigin.get(originKey(url)) ?? []), api].sort((a, b) => b.base.length - a.base.length)
      this.byOrigin.set(originKey(url), atOrigin)
    }
  }

  named(name: string): UpstreamApi | undefined {
    return this.byName.get(name)
  }

  /**
   * Finds the API that a proxied request is for, preferring one that the grant names. If the grant names none at this
   * URL but has the origin in its web scope, the URL is a page like any other, and the result is undefined.
   */
  at(url: URL, target: string, grant: Lineage): UpstreamApi | undefined {
    if (this.byOrigin.size === 0) return undefined
    const found = this.byOrigin.get(originKey(url))?.filter((api) => isBelow(target, api))
    const terms = grant.members[0]?.terms
    if (found?.[0] === undefined || terms === undefined) return undefined
    const inScope = found.find((api) => this.namedBy(terms).has(api))
    return inScope ?? (terms.allowances.some(({ scope }) => scope.reaches(originOf(url))) ? undefined : found[0])
  }

  private namedBy(terms: CompiledTerms): Set<UpstreamApi> {
    const known = this.namedByTerms.get(terms)
    if (known !== undefined) return known
    const patterns = terms.allowances.flatMap(({ allowance }) => allowance.scope.apis ?? [])
    const tests = patterns.map((pattern) => globTest(pattern.split('/')[0] ?? ''))
    const apis = new Set([...this.byName.values()].filter(({ name }) => tests.some((test) => test(name))))
    this.namedByTerms.set(terms, apis)
    return apis
  }
}

/** How the ledger names a request. `target` is the path and query at the API's origin. */
export function ledgerNameOf({ name, base, host }: UpstreamApi, target: string): Omit<Destination, 'address'> {
  return { door: 'tools', target: name + target.slice(base.length), host }
}

/** Where a request to an API leads. `target` is the path and query at the API's origin. */
export function destinationAt(api: UpstreamApi, target: string): Destination | Refusal {
  const path = pathWithin(api, target)
  if (path instanceof Refusal) return path
  return { address: { kind: 'apis', api: api.name, path }, ...ledgerNameOf(api, target) }
}

/** Whether a target, as it is spelled, lies below the API's URL. Only `pathWithin` allows for `..` and escapes. */
export function isBelow(target: string, { base }: UpstreamApi): boolean {
  return target.startsWith(base) && /^([/?#]|$)/.test(target.slice(base.length))
}

/** The path relative to the API's URL. The whole path is parsed first, or `..` could climb out of the API unnoticed. */
function pathWithin({ base }: UpstreamApi, target: string): Path | Refusal {
  const path = readPath(target)
  if (path instanceof Refusal || base === '') return path
  const prefix = normalisePath(base)
  if (!path.interpretations.every((interpretation) => `${interpretation}/`.startsWith(`${prefix}/`))) {
    return new Refusal('out_of_scope', "The path can be read as leading out of the API's URL. Do not retry it.")
  }
  const interpretations = path.interpretations.map((interpretation) => interpretation.slice(prefix.length) || '/')
  return { raw: path.raw.slice(base.length) || '/', query: path.query, interpretations }
}
