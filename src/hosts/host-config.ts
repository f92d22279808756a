import { LRUCache } from 'lru-cache'
import { getDomain } from 'tldts'
import type { EgressConfig, HostConfig } from '../config/sections/egress.js'
import { type Origin, originOf } from '../grants/scope/pattern.js'
import type { AddressPolicy } from '../http/client/address.js'
import { Classifier } from '../relay/classify.js'
import { type Pace, UNCAPPED } from './pace/fleet-schedule.js'

/** Bounds the cache of resolved origins. One that is evicted is resolved again. The value is a round guess. */
const MAX_CACHED_ORIGINS = 10_000

/** What the config says about caching a host's replies. */
export interface CachePolicy {
  /** The longest that a reply is kept. `false` keeps none. */
  retainMs: number | false | undefined
  /** Whether a reply that states no lifetime is given one by the gateway. */
  adaptive: boolean
}

/** One remote origin, with everything that the config says about it. */
export interface Host {
  /** The scheme, host name and port, each by itself. */
  readonly origin: Origin
  /** The origin as text, `SCHEME://HOST[:PORT]`, to which a path can be added. */
  readonly base: string
  /** `HOST[:PORT]`, as the ledger has it. */
  readonly name: string
  /**
   * The name of the `HostState` that the origin uses: its key in `egress.hosts`, or else its registrable domain. So
   * `a.example.com` and `b.example.com` share one pace and one backoff unless the config tells them apart.
   */
  readonly stateName: string
  /** False for `kind: api`, whose robots.txt is not read and whose pages are not inspected for blocks. */
  readonly isWebsite: boolean
  readonly addressPolicy: AddressPolicy
  readonly tunnel: boolean
  readonly pace: Pace
  readonly maxWaitMs: number
  readonly caching: CachePolicy
  readonly classifier: Classifier
}

/** Looks up what one config's `egress` section says about an origin. A reload of the config makes a new instance. */
export class Hosts {
  private readonly byOrigin = new LRUCache<string, Host>({ max: MAX_CACHED_ORIGINS })

  constructor(readonly config: EgressConfig) {}

  of(url: URL): Host {
    return this.ofOrigin(url.origin)
  }

  /** Looks up an origin that is written as `URL.origin` gives it. */
  ofOrigin(origin: string): Host {
    return this.byOrigin.get(origin) ?? this.resolve(new URL(origin))
  }

  /** The longest that the cache may keep an origin's replies, in milliseconds. */
  readonly retention = (origin: string): number => {
    if (!this.byOrigin.has(origin) && !URL.canParse(origin)) return 0
    const { retainMs = Infinity } = this.ofOrigin(origin).caching
    return retainMs === false ? 0 : retainMs
  }

  private resolve(url: URL): Host {
    const origin = originOf(url)
    const name = url.port === '' ? origin.host : `${origin.host}:${url.port}`
    const configKey = configKeysFor(origin).find((pattern) => this.config.hosts.has(pattern))
    const stateName = configKey ?? this.domainOf(origin.host)
    const hostConfig = configKey === undefined ? undefined : this.config.hosts.get(configKey)
    const isWebsite = hostConfig?.kind !== 'api'
    const host: Host = {
      origin,
      base: `${origin.scheme}://${name}`,
      name,
      stateName,
      isWebsite,
      addressPolicy: hostConfig?.private ? 'private' : 'public',
      tunnel: hostConfig?.tunnel ?? false,
      pace: paceOf(this.config, hostConfig),
      maxWaitMs: hostConfig?.max_wait ?? this.config.max_wait,
      caching: { retainMs: hostConfig?.retain ?? this.config.retain, adaptive: isWebsite },
      classifier: new Classifier(hostConfig),
    }
    this.byOrigin.set(url.origin, host)
    return host
  }

  /** The registrable domain. If the config has a key for exactly that name, the domain's other hosts use `*.DOMAIN`. */
  private domainOf(hostname: string): string {
    const domain = getDomain(hostname, { allowPrivateDomains: true, validateHostname: false }) ?? hostname
    return this.config.hosts.has(domain) ? `*.${domain}` : domain
  }
}

/** A host's configured pace: its own settings where it has them, and otherwise those of the `egress` section. */
export function paceOf(config: EgressConfig, hostConfig: HostConfig | undefined): Pace {
  return {
    gapMs: hostConfig?.interval ?? config.interval,
    concurrency: hostConfig?.concurrency ?? (hostConfig?.kind === 'api' ? UNCAPPED : config.concurrency),
    burst: hostConfig?.burst ?? config.burst,
  }
}

/** The config keys that could name an origin, the most specific first. */
function configKeysFor({ host, port }: Origin): string[] {
  const labels = host.split('.')
  const wildcards = labels.slice(1).map((_, index) => ['*', ...labels.slice(index + 1)].join('.'))
  return [host, ...wildcards].flatMap((name) => [`${name}:${port}`, name])
}
