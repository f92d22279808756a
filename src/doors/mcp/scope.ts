import type { Caller } from '../../gate/authenticate.js'
import type { ServicesWith } from '../../gate/open.js'
import type { Refusal } from '../../grants/refusal.js'
import { globTest } from '../../grants/scope/pattern.js'
import type { Scope } from '../../grants/scope/scope.js'
import { logFault } from '../../store/faults.js'
import type { McpClientInfo } from './call.js'
import { refusalReply } from './messages.js'
import type { JsonRpcReply } from './protocol/protocol.js'
import type { ServerInstance } from './upstream/instance.js'
import type { McpServer, McpServers } from './upstream/server.js'
import type { Failure } from './upstream/transport/transport.js'

export type McpServices = ServicesWith<'gate' | 'authenticator' | 'queries' | 'approvals' | 'activeRequests'>

/** The servers as one caller sees them at one endpoint. */
export class EndpointScope {
  constructor(
    readonly services: McpServices,
    readonly caller: Caller,
    private readonly registry: McpServers,
    /** The NAME of `/mcp/NAME`. */
    readonly serverName: string | undefined,
  ) {}

  get grant(): string {
    return this.caller.grant.id
  }

  /** Those in the grant's scope. No other is started for it, or shown to it. */
  get servers(): McpServer[] {
    return this.registry.all.filter((server) => (this.serverName ?? server.name) === server.name && this.covers(server))
  }

  covers({ name }: McpServer): boolean {
    return this.caller.grant.members.every(({ terms }) =>
      terms.terms.allowances.some(({ scope, within = scope }) => touches(scope, name) && touches(within, name)),
    )
  }

  configured(name: string): McpServer | undefined {
    return this.registry.named(name)
  }

  /** By name, since a reload may have replaced the server while its request waited. */
  upstream({ name }: McpServer, client: McpClientInfo): ServerInstance | Failure {
    const pool = this.configured(name)?.pool
    if (pool === undefined) return { failure: 'is no longer configured', sent: 'no' }
    return pool.take(this.caller.grant.root, client, (ended) => this.onTreeEnd(ended))
  }

  /** The same instance as `upstream` gives, for a stream that only listens and so needs no process. */
  watchable({ pool }: McpServer, client: McpClientInfo): ServerInstance | Failure {
    return pool.watchable(this.caller.grant.root, client, (ended) => this.onTreeEnd(ended))
  }

  async ended(): Promise<Refusal | undefined> {
    return this.services.queries.ended(this.caller.grant)
  }

  /** Records a refusal that came before the gate, and words it for the client. */
  async refuse(method: string, why: Refusal, target = this.serverName ?? 'mcp'): Promise<JsonRpcReply> {
    return this.refusalReply(
      method,
      await this.services.gate.refuse(this.caller, { door: 'tools', method, target }, why),
    )
  }

  refusalReply(method: string, refusal: Refusal): JsonRpcReply {
    return refusalReply(refusal, method, this.serverName === undefined)
  }

  /** Calls back when the grant ends or the gateway stops, until the function returned is called. */
  onEnd(ended: () => void): () => void {
    return this.services.activeRequests.onGrantEnd(this.caller.grant, ended)
  }

  private onTreeEnd(ended: () => void): () => void {
    const { authenticator, activeRequests } = this.services
    // The caller's own lineage was built from its root's, so this is a look into memory.
    const escorting = authenticator
      .lineage(this.caller.grant.root)
      .then((root) => root && activeRequests.onGrantEnd(root, ended))
    escorting.catch((error) => {
      logFault(this.services.log, error, "a grant's root was not read")
      ended()
    })
    // If the root was not read, that has been logged above and there is no escort to stop.
    return () => void escorting.then((stop) => stop?.()).catch(() => undefined)
  }
}

/** Whether a scope could name anything of a server. It may say yes wrongly, never no. */
function touches({ tools = [], except = [] }: Scope, server: string): boolean {
  const prefix = `${server}.`
  if (except.some((pattern) => pattern.endsWith('*') && globTest(pattern)(prefix))) return false
  return tools.some((pattern) => {
    const star = pattern.indexOf('*')
    return pattern.startsWith(prefix) || (star !== -1 && prefix.startsWith(pattern.slice(0, star)))
  })
}
