import type { Config } from '../../config/config.js'
import type { ApiConfig } from '../../config/sections/apis.js'
import type { Lineage } from '../../gate/lineage.js'
import { Refusal } from '../../grants/refusal.js'
import { normalisePath, type Path, readPath } from '../../grants/scope/path.js'
import { globTest, originOf } from '../../grants/scope/pattern.js'
import type { CompiledTerms } from '../../grants/terms.js'
import type { HttpClient } from '../../http/client/client.js'
import { Classifier } from '../../relay/classify.js'
import type { Destination } from '../../relay/describe.js'
import { credentialsOf, type HostSecrets, type Secrets } from '../../relay/redact/host-secrets.js'
import { AccessTokens, clientBasic } from './oauth.js'
import type { SharedTokens } from './shared-tokens.js'

export interface UpstreamApi {
  readonly name: string
  readonly config: ApiConfig
  readonly origin: string
  readonly host: string
  readonly hostname: string
  /** The URL's path, without a final slash. */
  readonly base: string
  readonly classifier: Classifier
  readonly tokens: AccessTokens | undefined
  /** Loads the access tokens that any node has sent to its host; undefined if no API there uses OAuth. */
  readonly loadTokens: (() => Promise<void>) | undefined
  /** Whether the gateway signs in for the agent. */
  readonly hasCredentials: boolean
  /** Those of its whole host; undefined if that has been sent none. */
  readonly secrets: Secrets | undefined
}

/** The APIs of one config. */
export class ApiRegistry {
  private readonly byName = new Map<string, UpstreamApi>()
  /** The longest URL first. */
  private readonly byOrigin = new Map<string, UpstreamApi[]>()
  private readonly namedByTerms = new WeakMap<CompiledTerms, Set<UpstreamApi>>()

  /** Without `oauth`, the APIs can be described but get no access tokens. */
  constructor(
    { apis, secrets: known }: Config,
    secrets: HostSecrets,
    oauth?: { httpClient: HttpClient; shared: SharedTokens },
  ) {
    const entries = [...apis].map(([name, config]) => ({
      name,
      config,
      url: new URL(config.url),
      credentials: [
        ...credentialsOf(config.url, config.headers, known.values),
        ...(config.oauth ? [config.oauth.client_secret, clientBasic(config.oauth)] : []),
      ],
    }))
    const sent = new Map<string, string[]>()
    for (const { url, credentials } of entries) {
      if (credentials.length > 0) sent.set(url.hostname, [...(sent.get(url.hostname) ?? []), ...credentials])
    }
    secrets.configure(sent)
    const oauthHosts = new Set(entries.filter(({ config }) => config.oauth).map(({ url }) => url.hostname))
    for (const { name, config, url, credentials } of entries) {
      const { hostname } = url
      const api = {
        name,
        config,
        origin: url.origin,
        host: url.host,
        hostname,
        base: url.pathname.replace(/\/+$/, ''),
        classifier: new Classifier(config),
        tokens:
          config.oauth &&
          oauth &&
          new AccessTokens(config.oauth, oauth.httpClient, (token, lifeMs) =>
            oauth.shared.share(name, hostname, token, lifeMs),
          ),
        loadTokens: oauth && oauthHosts.has(hostname) ? () => oauth.shared.load() : undefined,
        hasCredentials: credentials.length > 0,
        secrets: secrets.of(hostname),
      }
      this.byName.set(name, api)
      const neighbours = [...(this.byOrigin.get(keyOf(url)) ?? []), api]
      this.byOrigin.set(
        keyOf(url),
        neighbours.sort((a, b) => b.base.length - a.base.length),
      )
    }
  }

  named(name: string): UpstreamApi | undefined {
    return this.byName.get(name)
  }

  /** To a grant that names no API at this URL, but has the web there, it is a page like any other. */
  at(url: URL, target: string, grant: Lineage): UpstreamApi | undefined {
    if (this.byOrigin.size === 0) return undefined
    const found = this.byOrigin.get(keyOf(url))?.filter((api) => isBelow(target, api))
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
export function named({ name, base, host }: UpstreamApi, target: string): Omit<Destination, 'address'> {
  return { door: 'tools', target: name + target.slice(base.length), host }
}

export function destinationAt(api: UpstreamApi, target: string): Destination | Refusal {
  const path = pathWithin(api, target)
  return path instanceof Refusal ? path : { address: { kind: 'apis', api: api.name, path }, ...named(api, target) }
}

/** By its spelling alone. `pathWithin` has the last word. */
export function isBelow(target: string, { base }: UpstreamApi): boolean {
  return target.startsWith(base) && /^([/?#]|$)/.test(target.slice(base.length))
}

/** The path as seen from the API's URL. It is read whole first, or `..` could climb out of the API unnoticed. */
function pathWithin({ base }: UpstreamApi, target: string): Path | Refusal {
  const path = readPath(target)
  if (path instanceof Refusal || base === '') return path
  const prefix = normalisePath(base)
  if (!path.interpretations.every((reading) => `${reading}/`.startsWith(`${prefix}/`))) {
    return new Refusal('out_of_scope', "The path can be read as leading out of the API's URL. Do not retry it.")
  }
  const readings = path.interpretations.map((reading) => reading.slice(prefix.length) || '/')
  return { raw: path.raw.slice(base.length) || '/', query: path.query, interpretations: readings }
}

function keyOf(url: URL): string {
  const { scheme, host, port } = originOf(url)
  return `${scheme} ${host} ${port}`
}
