// The egress door forwards agents' requests to the web, so that a whole fleet looks like one polite reader.
//
//   request.ts          one request, parsed once; request-headers.ts decides which headers it goes out with
//   forwarder.ts        the checks before the draw
//   response-source.ts  chooses between the cache, an identical fetch under way, and a new fetch
//   exchange.ts         answers the client from that source, after the draw
//   process-client.ts   stands in for the client's socket when `fetch/` makes the request
//   tunnel.ts           a CONNECT that is not decrypted
//   body-memory.ts      bounds the large bodies that clients have not read yet
//   cache/              the HTTP cache (RFC 9111)
//   collapse/           lets identical reads share one fetch, on a node and across the fleet
//   contracts/          negotiates with hosts that run Metegate's site door, and keeps to their terms
//   upstream/           sends a request to its host, and checks the response
//   robots/             downloads, caches and applies robots.txt
//   block-detection/    recognises challenge pages and other soft blocks
//   fetch/              `POST /v1/fetch` and the `fetch` tool, which give a page as Markdown
//
// The path of a cache miss:
//   1. `Listener` reads the request, and `ForwardProxy.handle` (proxy/proxy.ts) finds its caller and its URL.
//   2. `handleProxied` describes it as an operation, and `Gate.pass` matches that to an allowance of the grant.
//   3. `EgressForwarder.prepare` checks the contract, the address, the host's backoff and robots.txt.
//   4. `ResponseSource.plan` finds nothing cached and no fetch to follow. It leads one, and waits for a send permit.
//   5. The gate draws, and calls `forward`, which `EgressExchange` inherits from `HttpExchange` (relay/relay.ts).
//   6. `ContractCall` adds a contract's token if the host needs one, and `OriginCall` sends the request.
//   7. The response returns through both to `SharedResponse`, which withholds it until `ResponseChecker` has passed it.
//      At its end it goes to the cache and to the requests that followed.
//   8. A `Subscriber` decodes it if need be, and `DownstreamResponse` counts its bytes and writes it to the client.
//   9. The client's response closes, which resolves `forward`. The gate settles the draw, and `submit` adds the result
//      to the host's statistics.
import type { Socket } from 'node:net'
import { join } from 'node:path'
import type { Cancellation } from '../../async/cancellation.js'
import type { Caller } from '../../gate/authenticate.js'
import { withdrawn } from '../../gate/forwarder.js'
import { matchLineage } from '../../gate/match.js'
import type { ServicesWith } from '../../gate/open.js'
import { JsonObject } from '../../grants/json.js'
import { Refusal } from '../../grants/refusal.js'
import { type Path, readPath } from '../../grants/scope/path.js'
import { HostAdmin } from '../../hosts/admin.js'
import { type Host, Hosts } from '../../hosts/host-config.js'
import { ownerOf } from '../../hosts/pace/reservation.js'
import { HostStates } from '../../hosts/states.js'
import type { BoundedResponse } from '../../http/client/buffered.js'
import { endToEnd, type HeaderList } from '../../http/headers.js'
import type { ReplyMemory } from '../../http/reply-memory.js'
import { type Destination, describe, describeBodiless } from '../../relay/describe.js'
import type { DownstreamRequest } from '../../relay/downstream-request.js'
import { answerEmptyPush } from '../../relay/git/request.js'
import { BodyMemory } from './body-memory.js'
import { type Cache, openCache } from './cache/cache.js'
import { normalise } from './cache/request.js'
import { FetchLocks } from './collapse/fetch-locks.js'
import { PendingFetches } from './collapse/pending-fetch.js'
import { ContractClient } from './contracts/contract-client.js'
import { FleetIdentity } from './contracts/fleet-identity.js'
import { EgressForwarder } from './forwarder.js'
import type { ProcessClient } from './process-client.js'
import { type EgressClient, EgressRequest, type EgressRequestInit } from './request.js'
import type { EgressServices } from './response-source.js'
import { RobotsDownloader } from './robots/download.js'
import { RobotsCache } from './robots/robots-cache.js'
import { Tunnel, tunnelOperation } from './tunnel.js'

const TOKEN_IN_URL = "The URL holds this grant's token, which is for the gateway alone. Take it out."

/** Takes requests to the web from the proxy and from `Fetcher`, and owns what those requests share. */
export class EgressDoor {
  readonly hostStates: HostStates
  readonly hostAdmin: HostAdmin
  /** Gives the `egress.hosts` of the current config. */
  private readonly hosts: () => Hosts
  private readonly egress: EgressServices

  private constructor(
    private readonly services: ServicesWith<'gate' | 'queries'>,
    readonly cache: Cache,
    bodies: BodyMemory,
    readonly identity: FleetIdentity,
  ) {
    const { config, store, log } = services
    const hostStates = new HostStates(services)
    this.hostStates = hostStates
    this.hosts = config.derive(({ egress }) => new Hosts(egress))
    this.hostAdmin = new HostAdmin(services, hostStates, this.hosts)
    const fetchLocks = config.value.store === undefined ? undefined : new FetchLocks(store, log)
    const robots = new RobotsCache(services, new RobotsDownloader(services, this.hosts, hostStates), fetchLocks)
    const contracts = new ContractClient(services, hostStates, identity)
    this.egress = { hostStates, robots, contracts, cache, bodies, fetchLocks, pendingFetches: new PendingFetches() }
    const applyRetention = (): void => void cache.retain(this.hosts().retention)
    config.watch(applyRetention)
    applyRetention()
  }

  static async open(services: ServicesWith<'gate' | 'queries'>, replyMemory: ReplyMemory): Promise<EgressDoor> {
    const { state, store, egress } = services.config.value
    const cache = await openCache({
      directory: join(state, 'cache'),
      postgres: store,
      memoryBytes: egress.cache.memory,
      diskBytes: egress.cache.disk,
      onFault: (error) => services.log.warn({ err: error }, 'the cache failed; requests go on without it'),
    })
    return new EgressDoor(services, cache, new BodyMemory(replyMemory), await FleetIdentity.open(services))
  }

  /**
   * Serves a proxied request. `origin` is as `URL` gives it, and `pathAndQuery` is as the client sent it. `token` is
   * given so that it can be kept from the host. A refusal that this returns has not been sent to the client.
   */
  async handleProxied(
    caller: Caller,
    token: string | undefined,
    downstream: DownstreamRequest,
    origin: string,
    pathAndQuery: string,
  ): Promise<Refusal | undefined> {
    const { gate } = this.services
    const { method, headers } = downstream.req
    const host = this.hosts().ofOrigin(origin)
    const refuse = (why: Refusal): Promise<Refusal> =>
      gate.refuse(caller, { door: 'egress', method, target: host.base + pathAndQuery, host: host.name }, why)
    if (token !== undefined && pathAndQuery.includes(token)) return refuse(new Refusal('invalid_request', TOKEN_IN_URL))
    const path = readPath(pathAndQuery)
    if (path instanceof Refusal) return refuse(path)
    const operation = await describe(downstream, destination(host, path), host.classifier)
    if (operation instanceof Refusal) return refuse(operation)
    if (answerEmptyPush(downstream, operation)) return undefined
    return await this.submit(caller, { operation, host, path, headers: endToEnd(headers), token }, downstream)
  }

  /** Sends one GET through the gate for a client in this process. It follows no redirect. */
  async get(caller: Caller, url: URL, headers: HeaderList, client: ProcessClient): Promise<BoundedResponse | Refusal> {
    const init = this.describeGet(url, headers)
    if (init instanceof Refusal) {
      return this.services.gate.refuse(caller, { door: 'egress', method: 'GET', target: url.href }, init)
    }
    return (await this.submit(caller, init, client)) ?? client.result
  }

  /** Takes a further part of a page that was already downloaded through the gate, where it counts as a cache hit. */
  async drawForKeptPage(
    caller: Caller,
    url: URL,
    status: number,
    cancellation: Cancellation<Refusal>,
  ): Promise<Refusal | undefined> {
    const init = this.describeGet(url, [])
    if (init instanceof Refusal) return init
    const result = await this.services.gate.pass(caller, init.operation, {
      cancellation,
      readArgs: async () => new JsonObject(),
      prepare: async () => ({ forward: async () => ({ sent: 'yes', status, cache: 'hit' }), release() {}, abort() {} }),
    })
    if (result instanceof Refusal) return result
    return cancellation.cancelled ? (cancellation.reason ?? withdrawn()) : undefined
  }

  /** Records how many items an agent parsed from a page. The count can raise an alert, but never stops a request. */
  async reportYield(caller: Caller, url: URL, items: number): Promise<Refusal | undefined> {
    const init = this.describeGet(url, [])
    if (init instanceof Refusal) return init
    const { operation, host } = init
    const matched = (await this.services.queries.ended(caller.grant)) ?? matchLineage(caller, operation)
    if (matched instanceof Refusal) return this.services.gate.refuse(caller, operation, matched)
    const resource = normalise(host.base, url.pathname, url.search)
    await this.hostStates.with(host.stateName, async ({ stats }) => stats.noteReport(resource, items))
    return undefined
  }

  isTunnelled(url: URL): boolean {
    return this.hosts().of(url).tunnel
  }

  /** Joins the socket of a `CONNECT` to a host with `tunnel: true`. A refusal means that nothing was written to it. */
  tunnel(caller: Caller, url: URL, socket: Socket): Promise<Refusal | undefined> {
    const { gate, httpClient } = this.services
    const host = this.hosts().of(url)
    return this.hostStates.with(host.stateName, async (hostState) => {
      const tunnel = new Tunnel(httpClient, host, hostState, ownerOf(caller.grant), socket)
      const result = await gate.pass(caller, tunnelOperation(caller, host), tunnel).finally(() => tunnel.release())
      return result instanceof Refusal ? result : tunnel.failure
    })
  }

  async close(): Promise<void> {
    await this.hostStates.close()
    await this.egress.cache.close()
  }

  /** Takes a request through the gate. A refusal that this returns has not been sent to the client. */
  private async submit(caller: Caller, init: EgressRequestInit, client: EgressClient): Promise<Refusal | undefined> {
    const request = new EgressRequest(this.services, caller.grant, client, init)
    const forwarder = new EgressForwarder(this.egress, request, client)
    try {
      const result = await this.services.gate.pass(caller, init.operation, forwarder)
      forwarder.countResult(result)
      return result instanceof Refusal ? result : undefined
    } finally {
      forwarder.close()
      this.egress.bodies.release(request)
    }
  }

  private describeGet(url: URL, headers: HeaderList): EgressRequestInit | Refusal {
    if (!/^https?:$/.test(url.protocol) || url.username !== '' || url.password !== '') {
      return new Refusal('invalid_request', 'The URL must be http or https, with no user name or password in it.')
    }
    const host = this.hosts().of(url)
    const path = readPath(url.pathname + url.search)
    if (path instanceof Refusal) return path
    const operation = describeBodiless('GET', headers, destination(host, path), host.classifier)
    return operation instanceof Refusal ? operation : { operation, host, path, headers }
  }
}

/** Where an egress request goes, in the terms that grants are matched against and that the ledger records. */
export function destination({ origin, base, name }: Host, path: Path): Destination {
  return { door: 'egress', address: { kind: 'urls', origin, path }, target: base + path.raw + path.query, host: name }
}
