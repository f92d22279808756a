import type { Dispatcher } from 'undici'
import type { Core } from '../../../gate/core.js'
import { Server } from './server.js'

const REAP_EVERY_MS = 1000

/** The configured servers, in the order of the file. A reload restarts only those whose launch has changed. */
export class Servers {
  private current = new Map<string, Server>()
  /** Servers that a reload replaced, until their calls have finished. */
  private readonly retired = new Set<Server>()
  private readonly timer = setInterval(() => this.reap(), REAP_EVERY_MS).unref()

  constructor(
    private readonly core: Core,
    private readonly dispatcher: Dispatcher,
  ) {
    this.configure()
  }

  get all(): Server[] {
    return [...this.current.values()]
  }

  named(name: string): Server | undefined {
    return this.current.get(name)
  }

  configure(): void {
    const previous = this.current
    this.current = new Map()
    for (const [name, settings] of this.core.config.value.tools) {
      const kept = previous.get(name)
      this.current.set(name, kept?.adopt(settings) ? kept : new Server(name, settings, this.core, this.dispatcher))
    }
    for (const server of previous.values()) {
      if (this.current.get(server.name) !== server) this.retired.add(server)
    }
  }

  async close(): Promise<void> {
    clearInterval(this.timer)
    await Promise.all([...this.all, ...this.retired].map(({ pool }) => pool.close('was stopped with the gateway')))
  }

  private reap(): void {
    for (const server of this.current.values()) server.pool.reap(server.settings.idle)
    for (const server of this.retired) {
      server.pool.reap(0)
      if (server.pool.isEmpty) this.retired.delete(server)
    }
  }
}
