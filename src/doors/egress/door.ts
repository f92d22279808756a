import type { Socket } from 'node:net'
import { join } from 'node:path'
import type { Caller } from '../../gate/callers.js'
import type { Gate } from '../../gate/gate.js'
import { matchLineage } from '../../gate/ticket.js'
import type { Operation } from '../../grants/operation.js'
import { type Path, readPath } from '../../grants/path.js'
import { Refusal } from '../../grants/refusal.js'
import { type Destination, describe, describeBodiless } from '../../http/describe.js'
import type { Dialler } from '../../http/dialler.js'
import { endToEnd, type HeaderList } from '../../http/headers.js'
import type { Inbound } from '../../http/inbound.js'
import type { Pacer } from '../../http/pacer.js'
import type { Reading } from '../../http/reply-memory.js'
import { type Cache, openCache } from './cache/cache.js'
import { type Fields, listOf } from './cache/message.js'
import { normalise } from './cache/request.js'
import { Claims } from './claims.js'
import { type Client, ProcessClient, SocketClient, withdrawn } from './client.js'
import type { Collected } from './collector.js'
import { Contracts } from './contracts/contracts.js'
import { Credentials } from './contracts/credentials.js'
import { type Asked, Errand } from './errand.js'
import { type Host, Hosts } from './hosts.js'
import { Joins } from './joins/joins.js'
import { ApiStay } from './pace/api-stay.js'
import { ownerOf } from './pace/place.js'
import { RobotsDownloader } from './robots/download.js'
import { RobotsKeeper } from './robots/keeper.js'
import { Register } from './sites/register.js'
import { Sites } from './sites/sites.js'
import { Tunnel, tunnelOperation } from './tunnel.js'
import { Visit, type Web } from './visit.js'

/** A request made in this process. It has no body, and its reply is cut at `maxBytes`. */
export interface WebRequest {
  method: 'GET' | 'HEAD'
  url: URL
  headers: Fields
  maxBytes: number
  /** Counts the body against the memory for replies. */
  reading: Reading
  /** If it is aborted with a refusal, that is the result. */
  signal?: AbortSignal | undefined
}

/** The web, for a whole fleet that looks like one polite reader. */
export class EgressDoor {
  /** The sites as an operator sees them. */
  readonly register: Register
  readonly pacer: Pacer
  readonly #hosts: () => Hosts
  readonly #web: Web

  private constructor(
    private readonly gate: Gate,
    dialler: Dialler,
    cache: Cache,
    readonly credentials: Credentials,
  ) {
    const { core } = gate
    const sites = new Sites(core)
    const claims = core.config.value.store === undefined ? undefined : new Claims(core.store, core.log)
    this.#hosts = core.config.derive(({ egress }) => new Hosts(egress))
    const robots = new RobotsKeeper(core, new RobotsDownloader(core, dialler, this.#hosts, sites), claims)
    const contracts = new Contracts(core, dialler, sites, credentials)
    this.#web = { gate, contracts, dialler, sites, robots, cache, joins: new Joins(), claims }
    this.pacer = { enter: (api, config, grant) => new ApiStay(sites, api, config, grant) }
    this.register = new Register(core, sites, this.#hosts)
    const retain = (): void => void cache.retain(this.#hosts().retention)
    core.config.watch(retain)
    retain()
  }

  static async open(gate: Gate, dialler: Dialler): Promise<EgressDoor> {
    const { state, store, egress } = gate.core.config.value
    const cache = await openCache({
      directory: join(state, 'cache'),
      postgres: store,
      memoryBytes: egress.cache.memory,
      diskBytes: egress.cache.disk,
      onFault: (error) => gate.core.log.warn({ err: error }, 'the cache failed; requests go on without it'),
    })
    return new EgressDoor(gate, dialler, cache, await Credentials.open(gate.core))
  }

  /**
   * A proxied request. `origin` is as `URL` gives it, and `target` is the path and query as sent. If this gives a refusal,
   * the client is yet to be told.
   */
  relay(
    caller: Caller,
    token: string | undefined,
    inbound: Inbound,
    origin: string,
    target: string,
  ): Promise<Refusal | undefined> {
    const { method = '', rawHeaders } = inbound.req
    const host = this.#hosts().at(origin)
    const path = token !== undefined && target.includes(token) ? tokenInUrl() : readPath(target)
    if (path instanceof Refusal) return this.#refuse(caller, method, host, target, path)
    const visit = (operation: Operation | Refusal): Promise<Refusal | undefined> => {
      if (operation instanceof Refusal) return this.#refuse(caller, method, host, target, operation)
      const asked = { operation, host, path, headers: endToEnd(rawHeaders), token }
      return this.#visit(caller, asked, new SocketClient(inbound))
    }
    const described = describe(inbound, destination(host, path), host.classifier)
    return described instanceof Promise ? described.then(visit) : visit(described)
  }

  /** One request through the gate, for a caller in this process. It follows no redirect. */
  async request(
    caller: Caller,
    { method, url, headers, maxBytes, reading, signal }: WebRequest,
  ): Promise<Collected | Refusal> {
    const asked = this.#read(method, url, listOf(headers))
    if (asked instanceof Refusal) return this.gate.refuse(caller, { door: 'egress', method, target: url.href }, asked)
    const client = new ProcessClient(maxBytes, signal, reading)
    signal?.addEventListener('abort', client.leave)
    try {
      return (await this.#visit(caller, asked, client)) ?? client.collector?.result ?? withdrawn()
    } finally {
      signal?.removeEventListener('abort', client.leave)
    }
  }

  /** An agent's own count of what it parsed from a page. It can raise an alert, and never stops anyone's request. */
  async reportYield(caller: Caller, url: URL, items: number): Promise<Refusal | undefined> {
    const asked = this.#read('GET', url, [])
    if (asked instanceof Refusal) return asked
    const { operation, host } = asked
    const matched = (await this.gate.outlook.ended(caller.grant)) ?? matchLineage(caller, operation)
    if (matched instanceof Refusal) return this.gate.refuse(caller, operation, matched)
    const resource = normalise(host.base, url.pathname, url.search)
    await this.#web.sites.with(host.site, async (site) => site.observer.noteReport(resource, items))
    return undefined
  }

  isTunnelled(url: URL): boolean {
    return this.#hosts().of(url).tunnel
  }

  /** Joins the socket of a `CONNECT` to a host with `tunnel: true`. A refusal means that nothing was written to it. */
  tunnel(caller: Caller, url: URL, socket: Socket): Promise<Refusal | undefined> {
    const host = this.#hosts().of(url)
    return this.#web.sites.with(host.site, async (site) => {
      const tunnel = new Tunnel(this.#web.dialler, host, site, ownerOf(caller.grant), socket)
      const result = await this.gate
        .pass(caller, tunnelOperation(caller, host), tunnel)
        .finally(() => tunnel.stepAside())
      return result instanceof Refusal ? result : tunnel.failure
    })
  }

  async close(): Promise<void> {
    await this.#web.sites.close()
    await this.#web.cache.close()
  }

  #visit(caller: Caller, asked: Asked, client: Client): Promise<Refusal | undefined> {
    return new Visit(this.#web, new Errand(this.gate.core, caller.grant, asked), client).run(caller)
  }

  #read(method: string, url: URL, headers: HeaderList): Asked | Refusal {
    if (!/^https?:$/.test(url.protocol) || url.username !== '' || url.password !== '') {
      return new Refusal('invalid_request', 'The URL must be http or https, with no user name or password in it.')
    }
    const host = this.#hosts().of(url)
    const path = readPath(url.pathname + url.search)
    if (path instanceof Refusal) return path
    const operation = describeBodiless(method, headers, destination(host, path), host.classifier)
    return operation instanceof Refusal ? operation : { operation, host, path, headers }
  }

  #refuse(caller: Caller, method: string, host: Host, target: string, why: Refusal): Promise<Refusal> {
    return this.gate.refuse(caller, { door: 'egress', method, target: host.base + target, host: host.name }, why)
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
