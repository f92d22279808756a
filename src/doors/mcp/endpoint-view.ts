import { OWN_SERVER } from '../../config/sections/tools.js'
import type { Caller } from '../../gate/authenticate.js'
import type { ServicesWith } from '../../gate/open.js'
import type { Refusal } from '../../grants/refusal.js'
import { globTest } from '../../grants/scope/pattern.js'
import type { Scope } from '../../grants/scope/scope.js'
import { logFault } from '../../store/faults.js'
import { refusalReply } from './messages.js'
import type { McpClientInfo } from './protocol/capabilities.js'
import type { JsonRpcReply } from './protocol/json-rpc.js'
import { ServerInstance } from './upstream/instance.js'
import type { ServerRegistry } from './upstream/registry.js'
import type { McpServer } from './upstream/server.js'
import type { Failure } from './upstream/transport/transport.js'

export type McpServices = ServicesWith<'gate' | 'issuer' | 'authenticator' | 'queries' | 'approvals' | 'activeRequests'>

/**
 * The servers as one caller sees them at one endpoint. Each HTTP request has its own. A server's instances are always
 * looked up by the server's name, since a reload may replace the server while a request waits.
 */
export class EndpointView {
  constructor(
    readonly services: McpServices,
    readonly caller: Caller,
    private readonly registry: ServerRegistry,
    /** The NAME of `/mcp/NAME`. It is undefined at `/mcp`, which merges all servers. */
    readonly serverName: string | undefined,
  ) {}

  /** Whether the endpoint has the gateway's own tools. `/mcp/metegate` has only those. */
  get hasBuiltinTools(): boolean {
    return this.serverName === undefined || this.serverName === OWN_SERVER
  }

  /** The endpoint's servers that are in the grant's scope. No other server is started for the grant, or shown to it. */
  get servers(): McpServer[] {
    const all = [...this.registry.pools.values()].map((pool) => pool.server)
    return all.filter((server) => (this.serverName ?? server.name) === server.name && this.covers(server))
  }

  /** Whether the grant and each of its ancestors have an allowance that could apply to this server. */
  covers({ name }: McpServer): boolean {
    return this.caller.grant.members.every(({ terms }) =>
      terms.source.allowances.some(({ scope, within = scope }) => mayCover(scope, name) && mayCover(within, name)),
    )
  }

  /** The configured server of this name, whether or not the grant covers it. */
  configured(name: string): McpServer | undefined {
    return this.registry.pools.get(name)?.server
  }

  /** The caller's instance of a server, if there is one yet. */
  findInstance({ name }: McpServer, client: McpClientInfo): ServerInstance | undefined {
    return this.registry.pools.get(name)?.find(this.caller.grant.root, client)
  }

  /**
   * Finds or creates the caller's instance of a server, and gives it a slot in the pool, which may evict an idle one.
   * This starts no process. A stream that only listens needs none, so it takes no slot.
   */
  obtainInstance(
    { name }: McpServer,
    client: McpClientInfo,
    use: 'call' | 'listen' = 'call',
  ): ServerInstance | Failure {
    const pool = this.registry.pools.get(name)
    if (pool === undefined) return { failure: 'is no longer configured', sent: 'no' }
    const instance = pool.findOrCreate(this.caller.grant.root, client, (listener) => this.onTreeEnd(listener))
    return use === 'call' && instance instanceof ServerInstance ? pool.assignSlot(instance) : instance
  }

  /** Returns a refusal if the grant has expired or been revoked. */
  async checkGrant(): Promise<Refusal | undefined> {
    return this.services.queries.ended(this.caller.grant)
  }

  /** Records a refusal that the door made itself, and words it for the client. */
  async refuse(method: string, why: Refusal, target = this.serverName ?? 'mcp'): Promise<JsonRpcReply> {
    const recorded = await this.services.gate.refuse(this.caller, { door: 'tools', method, target }, why)
    return this.refusalReply(method, recorded)
  }

  /** Words a refusal for the client, and records nothing. */
  refusalReply(method: string, refusal: Refusal): JsonRpcReply {
    return refusalReply(refusal, method, this.hasBuiltinTools)
  }

  /** Calls the listener when the grant ends or the gateway stops. Returns a function that removes the listener. */
  onGrantEnd(listener: () => void): () => void {
    return this.services.activeRequests.onGrantEnd(this.caller.grant, listener)
  }

  /** Does the same as `onGrantEnd` for the root of the caller's tree of grants. */
  private onTreeEnd(listener: () => void): () => void {
    const { authenticator, activeRequests, log } = this.services
    // The caller's own lineage was built from its root's, so the root is found in memory.
    const registered = authenticator
      .lineage(this.caller.grant.root)
      .then((root) => root && activeRequests.onGrantEnd(root, listener))
      .catch((error) => {
        logFault(log, error, "a grant's root was not read")
        listener()
      })
    return () => void registered.then((remove) => remove?.())
  }
}

/** Whether a scope could name any tool, prompt or resource of a server. It may wrongly say yes, but never no. */
export function mayCover({ tools = [], except = [] }: Scope, server: string): boolean {
  const prefix = `${server}.`
  if (except.some((pattern) => pattern.endsWith('*') && globTest(pattern)(prefix))) return false
  return tools.some((pattern) => {
    const star = pattern.indexOf('*')
    return pattern.startsWith(prefix) || (star !== -1 && prefix.startsWith(pattern.slice(0, star)))
  })
}
