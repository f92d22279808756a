import { aboutServer } from '../messages.js'
import type { McpClientInfo } from '../protocol/capabilities.js'
import { ServerInstance } from './instance.js'
import type { McpServer } from './server.js'
import type { Failure } from './transport/transport.js'

const SHARED = 'shared'
const EVICTED = 'was stopped to make room'

/** Registers a listener for the end of a tree of grants, and returns a function that removes the listener. */
type OnTreeEnd = (listener: () => void) => () => void

/**
 * The instances of one server. Each tree of grants has its own, unless the server is `shared`. Only a running instance
 * takes one of the `max_instances` slots. A stopped instance is kept for as long as a client's stream watches it.
 */
export class InstancePool {
  /**
   * The key is the id of a root grant, or `SHARED`. A tree has several instances if its clients' capabilities differ.
   */
  private readonly byOwner = new Map<string, { instances: Set<ServerInstance>; stopListening?: () => void }>()
  private readonly running = new Set<ServerInstance>()
  private readonly stopping = new Set<Promise<void>>()
  /** Why the pool was closed, once it has been. */
  private closeReason: string | undefined

  constructor(readonly server: McpServer) {}

  get isEmpty(): boolean {
    return this.byOwner.size === 0 && this.stopping.size === 0
  }

  /** The instance that a tree of grants has for such a client, if it has one yet. */
  find(root: string, client: McpClientInfo): ServerInstance | undefined {
    for (const instance of this.instancesOf(root)) {
      if (this.server.settings.shared || instance.canServe(client)) return instance
    }
    return undefined
  }

  /** A sentence for each of a tree's crashed instances that says why it is down, and one for a missing login. */
  faults(root: string): string[] {
    const faults = new Set([this.server.login?.problem, ...[...this.instancesOf(root)].map(({ fault }) => fault)])
    return [...faults].flatMap((fault) => (fault ? aboutServer(this.server.name, fault) : []))
  }

  /** The instance for such a client. A new one is stopped, and has no slot until `assignSlot`. */
  findOrCreate(root: string, client: McpClientInfo, onTreeEnd: OnTreeEnd): ServerInstance | Failure {
    if (this.closeReason !== undefined) return { failure: this.closeReason, sent: 'no' }
    const found = this.find(root, client)
    if (found !== undefined) return found
    const owner = this.ownerOf(root)
    const owned = this.byOwner.get(owner) ?? { instances: new Set() }
    if (owner !== SHARED) owned.stopListening ??= onTreeEnd(() => this.removeOwner(owner, 'ended with its grant'))
    const instance = new ServerInstance(this.server)
    owned.instances.add(instance)
    this.byOwner.set(owner, owned)
    return instance
  }

  /** Gives an instance a slot to run in, unless it has one. If all slots are taken, an idle instance is evicted. */
  assignSlot(instance: ServerInstance): ServerInstance | Failure {
    if (this.running.has(instance)) return instance
    let slotFreed: Promise<void> | undefined
    const { maxInstances, name } = this.server
    if (this.running.size >= maxInstances) {
      const evicted = this.leastNeeded()
      if (evicted === undefined) {
        return { failure: `has all of its ${maxInstances} instances in use`, sent: 'no', atCapacity: true }
      }
      if (evicted.hasServed) {
        this.server.logFailure(`${EVICTED}, and one instance lost its state. Raise tools.${name}.max_instances`)
      }
      slotFreed = this.stop(evicted, EVICTED)
    }
    this.running.add(instance)
    instance.takeSlot(slotFreed)
    return instance
  }

  /** Stops the instances that have been idle for too long, and forgets the stopped ones that nobody watches. */
  reap(maxIdleMs: number): void {
    const cutoffMs = performance.now() - maxIdleMs
    for (const [owner, { instances }] of this.byOwner) {
      for (const instance of instances) {
        if (instance.idleSinceMs < cutoffMs) void this.stop(instance, 'was stopped for being idle')
        if (!this.running.has(instance) && instance.watchers.all.size === 0) instances.delete(instance)
      }
      if (instances.size === 0) this.removeOwner(owner, 'was stopped for being idle')
    }
  }

  /** Is called when a reload or a new login has replaced the server. */
  retire(reason: string): void {
    for (const instance of this.running) instance.retire(reason)
  }

  async close(reason: string): Promise<void> {
    this.closeReason = reason
    for (const owner of this.byOwner.keys()) this.removeOwner(owner, reason)
    await Promise.all(this.stopping)
  }

  private ownerOf(root: string): string {
    return this.server.settings.shared ? SHARED : root
  }

  private instancesOf(root: string): Iterable<ServerInstance> {
    return this.byOwner.get(this.ownerOf(root))?.instances ?? []
  }

  /** The instance that has been idle for longest. One that has no state to lose is preferred. */
  private leastNeeded(): ServerInstance | undefined {
    const idle = [...this.running].filter((instance) => instance.idleSinceMs < Infinity)
    idle.sort((one, other) => one.idleSinceMs - other.idleSinceMs)
    return idle.find((instance) => !instance.hasServed) ?? idle[0]
  }

  private stop(instance: ServerInstance, reason: string): Promise<void> | undefined {
    if (!this.running.delete(instance)) return undefined
    const stopped: Promise<void> = instance.stop(reason).finally(() => this.stopping.delete(stopped))
    this.stopping.add(stopped)
    return stopped
  }

  private removeOwner(owner: string, reason: string): void {
    const owned = this.byOwner.get(owner)
    this.byOwner.delete(owner)
    for (const instance of owned?.instances ?? []) void this.stop(instance, reason)
    owned?.stopListening?.()
  }
}
