import type { LookupAddress } from 'node:dns'
import { lookup } from 'node:dns/promises'
import type { Server, Socket } from 'node:net'
import type { ConnectionOptions } from 'node:tls'
import { isDeepStrictEqual } from 'node:util'
import { Cancellation } from '../../async/cancellation.js'
import type { ProxySettings } from '../../config/sections/upstream-proxy.js'
import type { AddressPolicy } from './address.js'
import { AddressGuard, type Resolver } from './address-guard.js'
import type { HttpClient } from './client.js'
import { Connector, type OpenOptions, type SocketRoute } from './connector.js'
import { ConnectionPool } from './pool.js'
import { type ProxyChooser, proxyChooser } from './proxy-chooser.js'
import { UpstreamRoute } from './route.js'
import type { ResponseHandler, UpstreamCall, UpstreamRequest } from './upstream-call.js'

/**
 * The gateway's `HttpClient`. The address guard runs before each connection is opened. A direct connection is then
 * dialed at the very addresses that were checked, however the name's answers change.
 */
export class Dialer implements HttpClient {
  private readonly guard: AddressGuard
  private readonly connector: Connector
  private proxies: ProxySettings | undefined
  private proxyFor: ProxyChooser = () => undefined
  /** Each policy has its own pool, so a request never reuses a connection that a laxer policy allowed. */
  private readonly pools = {
    public: this.createPool('public'),
    private: this.createPool('private'),
    any: this.createPool('any'),
  }

  /** `trust` replaces the system's certificate authorities. */
  constructor(resolve: Resolver = (hostname) => lookup(hostname, { all: true }), trust?: ConnectionOptions) {
    this.guard = new AddressGuard(resolve)
    this.connector = new Connector(trust)
  }

  /** Chooses the route of every later request. Calls in flight keep theirs. */
  useProxies(proxies: ProxySettings): void {
    if (isDeepStrictEqual(proxies, this.proxies)) return
    this.proxyFor = proxyChooser(proxies)
    this.proxies = proxies
    this.connector.forgetSessions()
    for (const pool of Object.values(this.pools)) pool.renew()
  }

  /** Once this server listens, only the policy `any` may connect to its port. */
  forbidOwnPort(server: Server): void {
    const add = (): void => {
      const address = server.address()
      if (typeof address === 'object' && address !== null) this.guard.ownPorts.push(address)
    }
    if (server.listening) add()
    else server.once('listening', add)
  }

  send(request: UpstreamRequest, handler: ResponseHandler): UpstreamCall {
    return this.pools[request.addressPolicy].send(request, handler)
  }

  /** The scheme is not known here. If only one scheme has a proxy, the other's lookup fails when it connects. */
  check(hostname: string, port: number, policy: AddressPolicy): Promise<LookupAddress[]> {
    const proxy = this.proxyFor(hostname, port, false) ?? this.proxyFor(hostname, port, true)
    return this.guard.check(hostname, port, policy, proxy !== undefined)
  }

  isKnownToPass(hostname: string, port: number, policy: AddressPolicy): boolean {
    return this.guard.isKnownToPass(hostname, port, policy)
  }

  connect(hostname: string, port: number, policy: AddressPolicy): Promise<Socket> {
    const proxy = this.proxyFor(hostname, port, false)
    const to = { hostname, port, proxy, certificateName: undefined, forwardProxy: undefined }
    return this.open(to, policy, { cancellation: new Cancellation(), allowHalfOpen: true })
  }

  /** Closes the connections, and fails later requests. The policy `any` still works, so the webhook can finish. */
  async close(): Promise<void> {
    this.pools.public.close()
    this.pools.private.close()
  }

  private createPool(policy: AddressPolicy): ConnectionPool {
    return new ConnectionPool({
      routeFor: (origin, host) => new UpstreamRoute(origin, host, this.proxyFor),
      open: (route, options) => this.open(route, policy, options),
    })
  }

  private async open(to: SocketRoute, policy: AddressPolicy, options: OpenOptions): Promise<Socket> {
    const addresses = await this.guard.check(to.hostname, to.port, policy, to.proxy !== undefined)
    return this.connector.open(to, addresses, options)
  }
}
