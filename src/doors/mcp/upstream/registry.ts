import type { Services } from '../../../gate/services.js'
import { InstancePool } from './pool.js'
import { McpServer } from './server.js'
import type { TransportResources } from './transport/transport.js'

/** Idle instances are looked for this often, so one stops at most a second late. */
const REAP_INTERVAL_MS = 1000

/** The configured servers, each with its pool of instances. A reload replaces only those whose launch has changed. */
export class ServerRegistry {
  /** The pools by the server's name, in the order of the config file. */
  pools = new Map<string, InstancePool>()
  /** The pools of servers that a reload has replaced or removed, until their calls have finished. */
  private readonly retired = new Set<InstancePool>()
  private readonly timer = setInterval(() => this.reap(), REAP_INTERVAL_MS).unref()

  constructor(
    private readonly services: Services,
    private readonly resources: TransportResources,
  ) {
    this.configure()
  }

  /** Applies the current config. */
  configure(): void {
    const previous = this.pools
    this.pools = new Map()
    for (const [name, settings] of this.services.config.value.tools) {
      let pool = previous.get(name)
      if (!pool?.server.tryUpdate(settings)) {
        const notices = pool?.server.restartNotices
        pool = new InstancePool(new McpServer(name, settings, this.services, this.resources, notices))
      }
      this.pools.set(name, pool)
    }
    for (const [name, pool] of previous) {
      if (this.pools.get(name) === pool) continue
      pool.retire()
      this.retired.add(pool)
    }
  }

  async close(): Promise<void> {
    clearInterval(this.timer)
    await Promise.all(
      [...this.pools.values(), ...this.retired].map((pool) => pool.close('was stopped with the gateway')),
    )
  }

  private reap(): void {
    for (const pool of this.pools.values()) pool.reap(pool.server.settings.idle)
    for (const pool of this.retired) {
      pool.reap(0)
      if (pool.isEmpty) this.retired.delete(pool)
    }
  }
}
