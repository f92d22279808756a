import type { LookupAddress } from 'node:dns'
import { lookup } from 'node:dns/promises'
import { once } from 'node:events'
import { connect, isIP, type LookupFunction, type Server, type Socket } from 'node:net'
import { networkInterfaces } from 'node:os'
import { LRUCache } from 'lru-cache'
import { Agent, buildConnector, type Dispatcher, Pool } from 'undici'
import { Refusal } from '../../grants/refusal.js'
import {
  type AddressPolicy,
  isPublicAddress,
  portOf,
  reachesListener,
  type SocketAddress,
  withoutBrackets,
} from './address.js'
import { MAX_REPLY_HEADER_BYTES, RefusedError, UPSTREAM_TIMEOUTS } from './upstream-call.js'

const REMEMBERED_NAMES = 10_000
const NAME_LIFETIME_MS = 30_000

export type Resolver = (hostname: string) => Promise<LookupAddress[]>

export class AddressForbidden extends RefusedError {
  override readonly name = 'AddressForbidden'
  readonly code = 'ADDRESS_FORBIDDEN'

  constructor(what: string) {
    super(new Refusal('address_forbidden', `${what}. Do not retry it.`))
  }
}

interface Resolved {
  addresses: LookupAddress[]
  isPublic: boolean
}

/**
 * Opens every outgoing connection. The check runs inside the socket's own name lookup, so the address that was checked
 * is the address that is dialled, however the name's answers change.
 */
export class Dialer {
  private readonly ownPorts: SocketAddress[] = []
  private readonly names: LRUCache<string, Resolved>
  private readonly agents: Record<AddressPolicy, Agent> = {
    public: this.agent('public'),
    private: this.agent('private'),
  }

  constructor(resolve: Resolver = (hostname) => lookup(hostname, { all: true })) {
    this.names = new LRUCache({
      max: REMEMBERED_NAMES,
      ttl: NAME_LIFETIME_MS,
      // The cache sets a timer each time that it reads the clock.
      ttlResolution: 250,
      ignoreFetchAbort: true,
      fetchMethod: async (hostname: string): Promise<Resolved> => {
        const family = isIP(hostname)
        const addresses = family === 0 ? await resolve(hostname) : [{ address: hostname, family }]
        return { addresses, isPublic: addresses.every(({ address }) => isPublicAddress(address)) }
      },
    })
  }

  /** Nothing is dialled at this server's port from when it listens, whatever the reach. */
  forbidOwnPort(server: Server): void {
    const add = (): void => {
      const address = server.address()
      if (typeof address === 'object' && address !== null) this.ownPorts.push(address)
    }
    if (server.listening) add()
    else server.once('listening', add)
  }

  /** Its requests fail with `AddressForbidden` where `check` would. */
  dispatcher(reach: AddressPolicy): Dispatcher {
    return this.agents[reach]
  }

  /** The addresses that a dial may use. Rejects with `AddressForbidden`, or with the resolver's error. */
  async check(hostname: string, port: number, reach: AddressPolicy): Promise<LookupAddress[]> {
    const name = withoutBrackets(hostname)
    const resolved = this.names.get(name) ?? (await this.names.forceFetch(name))
    const objection = this.whyForbidden(resolved, port, reach)
    if (objection !== undefined) throw new AddressForbidden(hostname + objection)
    return resolved.addresses
  }

  /** Whether `check` would pass with no lookup. */
  isCleared(hostname: string, port: number, reach: AddressPolicy): boolean {
    const resolved = this.names.get(withoutBrackets(hostname))
    return resolved !== undefined && this.whyForbidden(resolved, port, reach) === undefined
  }

  /** A bare TCP connection, for a tunnel. */
  async connect(hostname: string, port: number, reach: AddressPolicy): Promise<Socket> {
    await this.check(hostname, port, reach)
    const host = withoutBrackets(hostname)
    const socket = connect({ host, port, noDelay: true, allowHalfOpen: true, lookup: this.lookup(port, reach) })
    try {
      await once(socket, 'connect', { signal: AbortSignal.timeout(UPSTREAM_TIMEOUTS.connectTimeout) })
    } catch (error) {
      socket.destroy()
      throw error
    }
    return socket
  }

  async close(): Promise<void> {
    await Promise.all([this.agents.public.destroy(), this.agents.private.destroy()])
  }

  /** Words to follow the host's name. */
  private whyForbidden({ addresses, isPublic }: Resolved, port: number, reach: AddressPolicy): string | undefined {
    if (reach === 'public' && !isPublic) return ' is not a public address'
    for (const listener of this.ownPorts) {
      if (listener.port !== port) continue
      if (addresses.some(({ address }) => reachesListener({ address, port }, listener, localAddresses))) {
        return `:${port} is one of the gateway's own ports`
      }
    }
    return undefined
  }

  /** Each reach has its own pools, so a public request never reuses a connection that a private one opened. */
  private agent(reach: AddressPolicy): Agent {
    return new Agent({
      ...UPSTREAM_TIMEOUTS,
      maxHeaderSize: MAX_REPLY_HEADER_BYTES,
      factory: (origin: string | URL, options: object): Dispatcher =>
        new Pool(origin, { ...options, connect: this.connector(new URL(origin), reach) }),
    })
  }

  private connector(origin: URL, reach: AddressPolicy): buildConnector.connector {
    const port = portOf(origin)
    const dial = buildConnector({ timeout: UPSTREAM_TIMEOUTS.connectTimeout, lookup: this.lookup(port, reach) })
    // A socket does not call `lookup` for a literal address, so that case is checked here.
    return (options, done) => {
      const connected: buildConnector.Callback = (...result) => {
        result[1]?.on('error', keepResetAnError)
        done(...result)
      }
      this.check(origin.hostname, port, reach)
        .then(() => dial(options, connected))
        .catch((error: Error) => done(error, null))
    }
  }

  private lookup(port: number, reach: AddressPolicy): LookupFunction {
    return (hostname, { all }, done) => {
      this.check(hostname, port, reach).then(
        (addresses) => done(null, all ? addresses : (addresses[0]?.address ?? ''), addresses[0]?.family),
        (error: Error) => done(error, ''),
      )
    }
  }
}

/** Under its own code, undici takes a reset for the end of a body of unstated length, which would then look whole. */
function keepResetAnError(error: NodeJS.ErrnoException): void {
  if (error.code === 'ECONNRESET') error.code = 'UND_ERR_SOCKET'
}

function localAddresses(): string[] {
  return Object.values(networkInterfaces()).flatMap((list) => list?.map(({ address }) => address) ?? [])
}
