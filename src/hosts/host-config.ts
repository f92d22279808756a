import { LRUCache } from 'lru-cache'
import { getDomain } from 'tldts'
import type { EgressConfig, HostConfig } from '../config/sections/egress.js'
import type { CachePolicy } from '../doors/egress/cache/entry.js'
import { type Origin, originOf } from '../grants/scope/pattern.js'
import type { AddressPolicy } from '../http/client/address.js'
import { Classifier } from '../relay/classify.js'
import { type Pace, UNCAPPED } from './pace/fleet-schedule.js'

const REMEMBERED_ORIGINS = 10_000

/** An origin, with all that the config says about it. */
export interface Host {
  readonly origin: Origin
  /** `SCHEME://HOST[:PORT]`. */
  readonly base: string
  /** `HOST[:PORT]`, as the ledger has it. */
  readonly name: string
  /** The name under which it shares a pace and a standing. */
  readonly site: string
  /** False for `kind: api`: no robots.txt, and pages are not inspected. */
  readonly isSite: boolean
  readonly reach: AddressPolicy
  readonly tunnel: boolean
  readonly pace: Pace
  readonly maxWaitMs: number
  readonly caching: CachePolicy
  readonly classifier: Classifier
}

/** The `egress` section of one config, by origin. */
export class Hosts {
  private readonly known = new LRUCache<string, Host>({ max: REMEMBERED_ORIGINS })

  constructor(readonly config: EgressConfig) {}

  of(url: URL): Host {
    return this.at(url.origin)
  }

  /** `origin` is as `URL` gives it. */
  at(origin: string): Host {
    return this.known.get(origin) ?? this.learn(new URL(origin))
  }

  /** The longest that the cache may keep an origin's replies. */
  readonly retention = (origin: string): number => {
    if (!this.known.has(origin) && !URL.canParse(origin)) return 0
    const { retainMs = Infinity } = this.at(origin).caching
    return retainMs === false ? 0 : retainMs
  }

  private learn(url: URL): Host {
    const origin = originOf(url)
    const name = url.port === '' ? origin.host : `${origin.host}:${url.port}`
    const named = patternsOver(origin).find((pattern) => this.config.hosts.has(pattern))
    const site = named ?? this.domainOf(origin.host)
    const own = named === undefined ? undefined : this.config.hosts.get(named)
    const isSite = own?.kind !== 'api'
    const host: Host = {
      origin,
      base: `${origin.scheme}://${name}`,
      name,
      site,
      isSite,
      reach: own?.private ? 'private' : 'public',
      tunnel: own?.tunnel ?? false,
      pace: paceOf(this.config, own),
      maxWaitMs: own?.max_wait ?? this.config.max_wait,
      caching: { retainMs: own?.retain ?? this.config.retain, adaptive: isSite },
      classifier: new Classifier(own),
    }
    this.known.set(url.origin, host)
    return host
  }

  /** The registrable domain. If the config names that very host, its other hosts go by `*.DOMAIN`. */
  private domainOf(hostname: string): string {
    const domain = getDomain(hostname, { allowPrivateDomains: true, validateHostname: false }) ?? hostname
    return this.config.hosts.has(domain) ? `*.${domain}` : domain
  }
}

export function paceOf(config: EgressConfig, own: HostConfig | undefined): Pace {
  return {
    gapMs: own?.interval ?? config.interval,
    concurrency: own?.concurrency ?? (own?.kind === 'api' ? UNCAPPED : config.concurrency),
    burst: own?.burst ?? config.burst,
  }
}

/** The config keys that could name an origin, the most specific first. */
function patternsOver({ host, port }: Origin): string[] {
  const labels = host.split('.')
  const wildcards = labels.slice(1).map((_, index) => ['*', ...labels.slice(index + 1)].join('.'))
  return [host, ...wildcards].flatMap((name) => [`${name}:${port}`, name])
}
