import type { Socket } from 'node:net'
import { join } from 'node:path'
import type { Cancellation } from '../../async/cancellation.js'
import type { Caller } from '../../gate/authenticate.js'
import { withdrawn } from '../../gate/forwarder.js'
import { matchLineage } from '../../gate/match.js'
import type { ServicesWith } from '../../gate/open.js'
import { Refusal } from '../../grants/refusal.js'
import { type Path, readPath } from '../../grants/scope/path.js'
import { HostAdmin } from '../../hosts/admin.js'
import { type Host, Hosts } from '../../hosts/host-config.js'
import { ownerOf } from '../../hosts/pace/reservation.js'
import { HostStates } from '../../hosts/states.js'
import type { BoundedResponse } from '../../http/client/buffered.js'
import { endToEnd, type HeaderList } from '../../http/headers.js'
import type { PendingMessage } from '../../http/reply-memory.js'
import { type Destination, describe, describeBodiless } from '../../relay/describe.js'
import type { DownstreamRequest } from '../../relay/downstream-request.js'
import { type Cache, openCache } from './cache/cache.js'
import { type HeaderMap, listOf } from './cache/message.js'
import { normalise } from './cache/request.js'
import { type EgressClient, ProcessClient, SocketClient } from './client.js'
import { FetchLocks } from './collapse/fetch-locks.js'
import { PendingFetches } from './collapse/pending-fetch.js'
import { ContractClient } from './contracts/contract-client.js'
import { FleetIdentity } from './contracts/fleet-identity.js'
import { EgressForwarder, type EgressServices } from './forwarder.js'
import { EgressRequest, type EgressRequestInit } from './request.js'
import { RobotsDownloader } from './robots/download.js'
import { RobotsCache } from './robots/robots-cache.js'
import { Tunnel, tunnelOperation } from './tunnel.js'

/** A request made in this process. It has no body, and its reply is cut at `maxBytes`. */
export interface WebRequest {
  method: 'GET' | 'HEAD'
  url: URL
  headers: HeaderMap
  maxBytes: number
  /** Counts the body against the memory for replies. */
  reading: PendingMessage
  /** If this is cancelled with a refusal, that refusal is the result. */
  cancellation: Cancellation<Refusal>
}

/** The web, for a whole fleet that looks like one polite reader. */
export class EgressDoor {
  /** The sites as an operator sees them. */
  readonly hostAdmin: HostAdmin
  readonly hostStates: HostStates
  private readonly hosts: () => Hosts
  private readonly shared: EgressServices

  private constructor(
    private readonly services: ServicesWith<'gate' | 'queries'>,
    cache: Cache,
    readonly credentials: FleetIdentity,
  ) {
    const { gate } = services
    const sites = new HostStates(services)
    const claims = services.config.value.store === undefined ? undefined : new FetchLocks(services.store, services.log)
    this.hosts = services.config.derive(({ egress }) => new Hosts(egress))
    const robots = new RobotsCache(services, new RobotsDownloader(services, this.hosts, sites), claims)
    const contracts = new ContractClient(services, sites, credentials)
    this.shared = {
      gate,
      contracts,
      httpClient: services.httpClient,
      sites,
      robots,
      cache,
      joins: new PendingFetches(),
      claims,
    }
    this.hostStates = sites
    this.hostAdmin = new HostAdmin(services, sites, this.hosts)
    const retain = (): void => void cache.retain(this.hosts().retention)
    services.config.watch(retain)
    retain()
  }

  static async open(services: ServicesWith<'gate' | 'queries'>): Promise<EgressDoor> {
    const { state, store, egress } = services.config.value
    const cache = await openCache({
      directory: join(state, 'cache'),
      postgres: store,
      memoryBytes: egress.cache.memory,
      diskBytes: egress.cache.disk,
      onFault: (error) => services.log.warn({ err: error }, 'the cache failed; requests go on without it'),
    })
    return new EgressDoor(services, cache, await FleetIdentity.open(services))
  }

  /**
   * A proxied request. `origin` is as `URL` gives it, and `target` is the path and query as sent. If this gives a refusal,
   * the client is yet to be told.
   */
  async relay(
    caller: Caller,
    token: string | undefined,
    downstream: DownstreamRequest,
    origin: string,
    target: string,
  ): Promise<Refusal | undefined> {
    const { method = '', rawHeaders } = downstream.req
    const host = this.hosts().at(origin)
    const path = token !== undefined && target.includes(token) ? tokenInUrl() : readPath(target)
    if (path instanceof Refusal) return this.refuse(caller, method, host, target, path)
    const operation = await describe(downstream, destination(host, path), host.classifier)
    if (operation instanceof Refusal) return this.refuse(caller, method, host, target, operation)
    const asked = { operation, host, path, headers: endToEnd(rawHeaders), token }
    return await this.visit(caller, asked, new SocketClient(downstream))
  }

  /** One request through the gate, for a caller in this process. It follows no redirect. */
  async request(
    caller: Caller,
    { method, url, headers, maxBytes, reading, cancellation }: WebRequest,
  ): Promise<BoundedResponse | Refusal> {
    const asked = this.read(method, url, listOf(headers))
    if (asked instanceof Refusal)
      return this.services.gate.refuse(caller, { door: 'egress', method, target: url.href }, asked)
    const client = new ProcessClient(maxBytes, cancellation, reading)
    return (await this.visit(caller, asked, client)) ?? client.collector?.result ?? withdrawn()
  }

  /** An agent's own count of what it parsed from a page. It can raise an alert, and never stops anyone's request. */
  async reportYield(caller: Caller, url: URL, items: number): Promise<Refusal | undefined> {
    const asked = this.read('GET', url, [])
    if (asked instanceof Refusal) return asked
    const { operation, host } = asked
    const matched = (await this.services.queries.ended(caller.grant)) ?? matchLineage(caller, operation)
    if (matched instanceof Refusal) return this.services.gate.refuse(caller, operation, matched)
    const resource = normalise(host.base, url.pathname, url.search)
    await this.shared.sites.with(host.stateName, async (site) => site.stats.noteReport(resource, items))
    return undefined
  }

  isTunnelled(url: URL): boolean {
    return this.hosts().of(url).tunnel
  }

  /** Joins the socket of a `CONNECT` to a host with `tunnel: true`. A refusal means that nothing was written to it. */
  tunnel(caller: Caller, url: URL, socket: Socket): Promise<Refusal | undefined> {
    const host = this.hosts().of(url)
    return this.shared.sites.with(host.stateName, async (site) => {
      const tunnel = new Tunnel(this.shared.httpClient, host, site, ownerOf(caller.grant), socket)
      const result = await this.services.gate
        .pass(caller, tunnelOperation(caller, host), tunnel)
        .finally(() => tunnel.release())
      return result instanceof Refusal ? result : tunnel.failure
    })
  }

  async close(): Promise<void> {
    await this.shared.sites.close()
    await this.shared.cache.close()
  }

  private visit(caller: Caller, asked: EgressRequestInit, client: EgressClient): Promise<Refusal | undefined> {
    return new EgressForwarder(this.shared, new EgressRequest(this.services, caller.grant, asked), client).run(caller)
  }

  private read(method: string, url: URL, headers: HeaderList): EgressRequestInit | Refusal {
    if (!/^https?:$/.test(url.protocol) || url.username !== '' || url.password !== '') {
      return new Refusal('invalid_request', 'The URL must be http or https, with no user name or password in it.')
    }
    const host = this.hosts().of(url)
    const path = readPath(url.pathname + url.search)
    if (path instanceof Refusal) return path
    const operation = describeBodiless(method, headers, destination(host, path), host.classifier)
    return operation instanceof Refusal ? operation : { operation, host, path, headers }
  }

  private refuse(caller: Caller, method: string, host: Host, target: string, why: Refusal): Promise<Refusal> {
    return this.services.gate.refuse(
      caller,
      { door: 'egress', method, target: host.base + target, host: host.name },
      why,
    )
  }
}

function tokenInUrl(): Refusal {
  return new Refusal(
    'invalid_request',
    "The URL holds this grant's token, which is for the gateway alone. Take it out.",
  )
}

export function destination({ origin, base, name }: Host, path: Path): Destination {
  return { door: 'egress', address: { kind: 'urls', origin, path }, target: base + path.raw + path.query, host: name }
}
