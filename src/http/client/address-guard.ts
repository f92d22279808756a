import type { LookupAddress } from 'node:dns'
import { isIP } from 'node:net'
import { networkInterfaces } from 'node:os'
import { LRUCache } from 'lru-cache'
import { withTimeout } from '../../async/cancellation.js'
import { type AddressPolicy, isPublicAddress, reachesListener, type SocketAddress, withoutBrackets } from './address.js'
import { AddressForbidden } from './client.js'

/** Bounds each cache of names. The value is a round guess. */
const MAX_CACHED_NAMES = 10_000
/** The system's resolver does not report a record's TTL, so every answer is kept for this short, fixed time. */
const NAME_TTL_MS = 30_000
/** How long a lookup is awaited if a proxy could make it instead. A closed network may drop queries unanswered. */
const LOOKUP_WAIT_MS = 2000
/** The names that are never on the public internet: a single label, or one under a domain kept for private use. */
const PRIVATE_NAME = /^[^.]+\.?$|\.(localhost|localdomain|local|internal|intranet|lan|corp|home|arpa|svc)\.?$/i
/** The cache sets a timer each time that it reads the clock, so it is told to read the clock less often. */
const CACHE_OPTIONS = { max: MAX_CACHED_NAMES, ttl: NAME_TTL_MS, ttlResolution: 250 }

export type Resolver = (hostname: string) => Promise<LookupAddress[]>

interface ResolvedName {
  /** Empty if the name is left for the proxy to resolve. */
  addresses: LookupAddress[]
  /** Whether every one of the addresses is public. Without addresses, whether the name could be a public one. */
  isPublic: boolean
}

/** Looks names up, and judges their addresses by a request's policy. */
export class AddressGuard {
  /** Only the policy `any` may reach these. */
  readonly ownPorts: SocketAddress[] = []
  private readonly names: LRUCache<string, ResolvedName>
  /** The names that could not be resolved here lately, and that a proxy was left to resolve. */
  private readonly unresolved = new LRUCache<string, ResolvedName>(CACHE_OPTIONS)

  constructor(resolve: Resolver) {
    this.names = new LRUCache({
      ...CACHE_OPTIONS,
      ignoreFetchAbort: true,
      fetchMethod: async (hostname: string): Promise<ResolvedName> => {
        const family = isIP(hostname)
        const addresses = family === 0 ? await resolve(hostname) : [{ address: hostname, family }]
        return { addresses, isPublic: addresses.every(({ address }) => isPublicAddress(address)) }
      },
    })
  }

  /** Resolves to the addresses that a connection may use. With `isProxied`, a name need not resolve here. */
  async check(hostname: string, port: number, policy: AddressPolicy, isProxied: boolean): Promise<LookupAddress[]> {
    if (isProxied && this.allowsEveryAddress(port, policy)) return []
    const name = withoutBrackets(hostname)
    const resolved =
      this.remembered(name, isProxied) ?? (await (isProxied ? this.tryToResolve(name) : this.names.forceFetch(name)))
    const reason = this.whyForbidden(hostname, resolved, port, policy)
    if (reason !== undefined) throw new AddressForbidden(reason)
    return resolved.addresses
  }

  /** A name that was left to the proxy is never known to pass, since the caller does not say how it will be reached. */
  isKnownToPass(hostname: string, port: number, policy: AddressPolicy): boolean {
    const resolved = this.names.get(withoutBrackets(hostname))
    return resolved !== undefined && this.whyForbidden(hostname, resolved, port, policy) === undefined
  }

  private allowsEveryAddress(port: number, policy: AddressPolicy): boolean {
    return policy === 'any' || (policy === 'private' && this.ownPorts.every((own) => own.port !== port))
  }

  private remembered(name: string, isProxied: boolean): ResolvedName | undefined {
    return this.names.get(name) ?? (isProxied ? this.unresolved.get(name) : undefined)
  }

  private async tryToResolve(name: string): Promise<ResolvedName> {
    const resolved = await withTimeout(LOOKUP_WAIT_MS, this.names.forceFetch(name)).catch(() => undefined)
    if (resolved !== undefined) return resolved
    const byName = { addresses: [], isPublic: !PRIVATE_NAME.test(name) }
    this.unresolved.set(name, byName)
    return byName
  }

  private whyForbidden(host: string, resolved: ResolvedName, port: number, policy: AddressPolicy): string | undefined {
    if (policy === 'any') return undefined
    if (policy === 'public' && !resolved.isPublic) return `${host} is not a public address`
    for (const listener of this.ownPorts) {
      if (listener.port !== port) continue
      if (resolved.addresses.some(({ address }) => reachesListener({ address, port }, listener, localAddresses))) {
        return `${host}:${port} is one of the gateway's own ports`
      }
    }
    return undefined
  }
}

function localAddresses(): string[] {
  return Object.values(networkInterfaces()).flatMap((list) => list?.map(({ address }) => address) ?? [])
}
