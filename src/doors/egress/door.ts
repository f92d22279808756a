import type { Socket } from 'node:net'
import { join } from 'node:path'
import type { Caller } from '../../gate/callers.js'
import type { Gate } from '../../gate/gate.js'
import type { Outcome } from '../../gate/passage.js'
import { matchLineage } from '../../gate/ticket.js'
import type { Operation } from '../../grants/operation.js'
import { type Path, readPath } from '../../grants/path.js'
import { Refusal } from '../../grants/refusal.js'
import { type Destination, describe, describeBodiless } from '../../http/describe.js'
import type { Dialler } from '../../http/dialler.js'
import { endToEnd } from '../../http/headers.js'
import type { Inbound } from '../../http/inbound.js'
import type { Pacer } from '../../http/pacer.js'
import { type Cache, openCache } from './cache/cache.js'
import type { Fields } from './cache/message.js'
import { normalise } from './cache/request.js'
import { Claims } from './claims.js'
import { type Client, ProcessClient, SocketClient, withdrawn } from './client.js'
import type { Collected } from './collector.js'
import { Contracts } from './contracts/contracts.js'
import { Credentials } from './contracts/credentials.js'
import { Errand, ownerOf } from './errand.js'
import { fieldsOf, listOf } from './fields.js'
import { type Host, Hosts } from './hosts.js'
import { Joins } from './joins.js'
import { ApiStay } from './pace/api-stay.js'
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
    const claims = core.config.value.store === undefined ? undefined : new Claims(core.store)
    this.#hosts = core.config.derive(({ egress }) => new Hosts(egress))
    const robots = new RobotsKeeper(core, new RobotsDownloader(core, dialler, this.#hosts, sites), claims)
    const contracts = new Contracts(core, dialler, sites, credentials)
    this.#web = { contracts, dialler, sites, robots, cache, joins: new Joins(), claims }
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
   * A proxied request. `target` is its path and query as sent. If this gives a refusal, the client is yet to be told.
   * An SDK that was given the caller's `token` for its key sends it to whatever host it calls, so such headers stay here.
   */
  async relay(
    caller: Caller,
    token: string | undefined,
    inbound: Inbound,
    url: URL,
    target: string,
  ): Promise<Refusal | undefined> {
    const host = this.#hosts().of(url)
    const path = token !== undefined && target.includes(token) ? tokenInUrl() : readPath(target)
    if (path instanceof Refusal) return this.#refuse(caller, inbound.req.method, host, target, path)
    const described = describe(inbound, destination(host, path), host.classifier)
    const operation = described instanceof Promise ? await described : described
    if (operation instanceof Refusal) return this.#refuse(caller, inbound.req.method, host, target, operation)
    const headers = fieldsOf(endToEnd(inbound.req.rawHeaders), token)
    const errand = new Errand(this.gate.core, caller.grant, operation, host, url, path, headers)
    const result = await this.#visit(caller, errand, new SocketClient(inbound))
    return result instanceof Refusal ? result : undefined
  }

  /** One request through the gate, for a caller in this process. It follows no redirect. */
  async request(caller: Caller, { method, url, headers, maxBytes, signal }: WebRequest): Promise<Collected | Refusal> {
    const read = this.#read(method, url, headers)
    if (read instanceof Refusal) return this.gate.refuse(caller, { door: 'egress', method, target: url.href }, read)
    const client = new ProcessClient(maxBytes, signal)
    const errand = new Errand(this.gate.core, caller.grant, read.operation, read.host, url, read.path, headers)
    signal?.addEventListener('abort', client.leave)
    try {
      const result = await this.#visit(caller, errand, client)
      return result instanceof Refusal ? result : (client.collector?.result ?? withdrawn())
    } finally {
      signal?.removeEventListener('abort', client.leave)
    }
  }

  /** An agent's own count of what it parsed from a page. It can raise an alert, and never stops anyone's request. */
  async reportYield(caller: Caller, url: URL, items: number): Promise<Refusal | undefined> {
    const read = this.#read('GET', url, {})
    if (read instanceof Refusal) return read
    const matched = (await this.gate.outlook.ended(caller.grant)) ?? matchLineage(caller, read.operation)
    if (matched instanceof Refusal) return this.gate.refuse(caller, read.operation, matched)
    await this.#web.sites.with(read.host.site, async (site) => site.noteReport(normalise(url), items))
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

  async #visit(caller: Caller, errand: Errand, client: Client): Promise<Refusal | Outcome> {
    const visit = new Visit(this.#web, errand, client)
    let result: Refusal | Outcome = { sent: 'no' }
    try {
      result = await this.gate.pass(caller, errand.operation, visit)
      return result
    } finally {
      visit.finish(result)
    }
  }

  #read(method: string, url: URL, headers: Fields): { host: Host; path: Path; operation: Operation } | Refusal {
    if (!/^https?:$/.test(url.protocol) || url.username !== '' || url.password !== '') {
      return new Refusal('invalid_request', 'The URL must be http or https, with no user name or password in it.')
    }
    const host = this.#hosts().of(url)
    const path = readPath(url.pathname + url.search)
    if (path instanceof Refusal) return path
    const operation = describeBodiless(method, listOf(headers), destination(host, path), host.classifier)
    return operation instanceof Refusal ? operation : { host, path, operation }
  }

  #refuse(caller: Caller, method: string | undefined, host: Host, target: string, why: Refusal): Promise<Refusal> {
    return this.gate.refuse(
      caller,
      { door: 'egress', method: method ?? '', target: host.base + target, host: host.name },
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
