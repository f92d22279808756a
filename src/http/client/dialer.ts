import type { LookupAddress } from 'node:dns'
import { lookup } from 'node:dns/promises'
import { once } from 'node:events'
import { connect, isIP, type LookupFunction, type Server, type Socket } from 'node:net'
import { networkInterfaces } from 'node:os'
import type { ConnectionOptions } from 'node:tls'
import { LRUCache } from 'lru-cache'
import { Agent, buildConnector, type Dispatcher, getGlobalDispatcher, Pool } from 'undici'
import {
  type AddressPolicy,
  isPublicAddress,
  portOf,
  reachesListener,
  type SocketAddress,
  withoutBrackets,
} from './address.js'
import { AddressForbidden, type HttpClient } from './client.js'
import { MAX_REPLY_HEADER_BYTES, UndiciCall } from './undici-call.js'
import type { ResponseHandler, UpstreamCall, UpstreamRequest } from './upstream-call.js'

/** Bounds the cache of name lookups. The value is a round guess. */
const MAX_CACHED_NAMES = 10_000
/** The system's resolver does not report a record's TTL, so every answer is kept for this short, fixed time. */
const NAME_TTL_MS = 30_000
/** Limits the opening of a connection. It is undici's default, and tunnels use it too. */
const CONNECT_TIMEOUT_MS = 10_000
/** Limits how long an idle connection is kept, whatever its server offers. The value is a round guess. */
const MAX_KEEP_ALIVE_MS = 30_000

type Resolver = (hostname: string) => Promise<LookupAddress[]>

interface ResolvedName {
  addresses: LookupAddress[]
  /** Whether every one of the addresses is public. */
  isPublic: boolean
}

/**
 * The `HttpClient` that opens direct connections. The address guard runs inside the socket's own name lookup, so the
 * address that was checked is the address that is dialed, however the name's answers change.
 *
 * A request under the policy `any` has nothing to check, and is sent through the process's global dispatcher. An
 * operator whose network has no direct route out sends that through a proxy with `NODE_USE_ENV_PROXY`.
 */
export class Dialer implements HttpClient {
  private readonly ownPorts: SocketAddress[] = []
  private readonly names: LRUCache<string, ResolvedName>
  /** Each policy has its own pools, so a request never reuses a connection that a laxer policy allowed. */
  private readonly agents = { public: this.createAgent('public'), private: this.createAgent('private') }

  /** `trust` replaces the system's certificate authorities, except under the policy `any`. */
  constructor(
    resolve: Resolver = (hostname) => lookup(hostname, { all: true }),
    private readonly trust?: ConnectionOptions,
  ) {
    this.names = new LRUCache({
      max: MAX_CACHED_NAMES,
      ttl: NAME_TTL_MS,
      // The cache sets a timer each time that it reads the clock, so it is told to read the clock less often.
      ttlResolution: 250,
      ignoreFetchAbort: true,
      fetchMethod: async (hostname: string): Promise<ResolvedName> => {
        const family = isIP(hostname)
        const addresses = family === 0 ? await resolve(hostname) : [{ address: hostname, family }]
        return { addresses, isPublic: addresses.every(({ address }) => isPublicAddress(address)) }
      },
    })
  }

  /** Once this server listens, only the policy `any` may connect to its port. */
  forbidOwnPort(server: Server): void {
    const add = (): void => {
      const address = server.address()
      if (typeof address === 'object' && address !== null) this.ownPorts.push(address)
    }
    if (server.listening) add()
    else server.once('listening', add)
  }

  send(request: UpstreamRequest, handler: ResponseHandler): UpstreamCall {
    const policy = request.addressPolicy
    return new UndiciCall(policy === 'any' ? getGlobalDispatcher() : this.agents[policy], request, handler)
  }

  /** Resolves to the addresses that a connection may use. */
  async check(hostname: string, port: number, policy: AddressPolicy): Promise<LookupAddress[]> {
    const name = withoutBrackets(hostname)
    const resolved = this.names.get(name) ?? (await this.names.forceFetch(name))
    const reason = this.whyForbidden(hostname, resolved, port, policy)
    if (reason !== undefined) throw new AddressForbidden(reason)
    return resolved.addresses
  }

  isKnownToPass(hostname: string, port: number, policy: AddressPolicy): boolean {
    const resolved = this.names.get(withoutBrackets(hostname))
    return resolved !== undefined && this.whyForbidden(hostname, resolved, port, policy) === undefined
  }

  async connect(hostname: string, port: number, policy: AddressPolicy): Promise<Socket> {
    await this.check(hostname, port, policy)
    const host = withoutBrackets(hostname)
    const socket = connect({ host, port, noDelay: true, allowHalfOpen: true, lookup: this.guardedLookup(port, policy) })
    try {
      await once(socket, 'connect', { signal: AbortSignal.timeout(CONNECT_TIMEOUT_MS) })
    } catch (error) {
      socket.destroy()
      throw error
    }
    return socket
  }

  /** Closes the connections, and fails later requests. The policy `any` still works, so the webhook can finish. */
  async close(): Promise<void> {
    await Promise.all([this.agents.public.destroy(), this.agents.private.destroy()])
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

  private createAgent(policy: AddressPolicy): Agent {
    return new Agent({
      keepAliveMaxTimeout: MAX_KEEP_ALIVE_MS,
      maxHeaderSize: MAX_REPLY_HEADER_BYTES,
      factory: (origin: string | URL, options: object): Dispatcher =>
        new Pool(origin, { ...options, connect: this.guardedConnector(new URL(origin), policy) }),
    })
  }

  private guardedConnector(origin: URL, policy: AddressPolicy): buildConnector.connector {
    const port = portOf(origin)
    const dial = buildConnector({
      ...this.trust,
      timeout: CONNECT_TIMEOUT_MS,
      lookup: this.guardedLookup(port, policy),
    })
    return (options, done) => {
      const connected: buildConnector.Callback = (...result) => {
        const [, socket] = result
        socket?.on('error', keepResetAnError)
        done(...result)
      }
      // A socket does not call `lookup` for a literal address, so the guard also runs before the socket is made.
      this.check(origin.hostname, port, policy)
        .then(() => dial(options, connected))
        .catch((error: Error) => done(error, null))
    }
  }

  private guardedLookup(port: number, policy: AddressPolicy): LookupFunction {
    return (hostname, { all }, done) => {
      this.check(hostname, port, policy).then(
        (addresses) => done(null, all ? addresses : (addresses[0]?.address ?? ''), addresses[0]?.family),
        (error: Error) => done(error, ''),
      )
    }
  }
}

/** undici takes ECONNRESET for the end of a body of unstated length, so a cut body would look whole. Another code fails it. */
function keepResetAnError(error: NodeJS.ErrnoException): void {
  if (error.code === 'ECONNRESET') error.code = 'UND_ERR_SOCKET'
}

function localAddresses(): string[] {
  return Object.values(networkInterfaces()).flatMap((list) => list?.map(({ address }) => address) ?? [])
}
