import type { McpClientInfo } from '../call.js'
import { type InstanceServer, ServerInstance } from './instance.js'

import type { Failure } from './transport/transport.js'

const SHARED = 'shared'
const MADE_ROOM = 'was stopped to make room'

/** Calls back when a tree of grants has ended, until the function that it returns is called. */
type OnEnd = (ended: () => void) => () => void

interface PoolEntry {
  owner: string
  upstream: ServerInstance
  unwatch: (() => void) | undefined
}

/**
 * The instances of one server: one for each tree of grants, or one for all. Only those that are running count against
 * `max_instances`. One that is not is kept while a client's stream watches it.
 */
export class InstancePool {
  private readonly byOwner = new Map<string, PoolEntry[]>()
  private readonly stopping = new Set<Promise<void>>()
  private readonly running = new Set<PoolEntry>()
  private closed: string | undefined

  constructor(private readonly server: InstanceServer) {}

  get isEmpty(): boolean {
    return this.byOwner.size === 0 && this.stopping.size === 0
  }

  /** The instance that a tree has for such a client, if it has one yet. */
  find(root: string, client: McpClientInfo): ServerInstance | undefined {
    return this.instanceFor(root, client)?.upstream
  }

  /** What is wrong with the instances that a tree uses. */
  faults(root: string): string[] {
    return (this.byOwner.get(root) ?? this.byOwner.get(SHARED) ?? []).flatMap(({ upstream }) => upstream.fault ?? [])
  }

  /** The instance for such a client, with a place to run. */
  take(root: string, client: McpClientInfo, onEnd: OnEnd): ServerInstance | Failure {
    if (this.closed !== undefined) return { failure: this.closed, sent: 'no' }
    const found = this.instanceFor(root, client)
    if (found && this.running.has(found)) return found.upstream

    let vacated: Promise<void> | undefined
    const { maxInstances, name } = this.server
    if (this.running.size >= maxInstances) {
      const spare = this.leastNeeded()
      if (spare === undefined) {
        return { failure: `has all of its ${maxInstances} instances in use`, sent: 'no', atCapacity: true }
      }
      if (spare.upstream.hasServed) {
        this.server.failed(`${MADE_ROOM}, and one instance lost its state. Raise tools.${name}.max_instances`)
      }
      vacated = this.stop(spare, MADE_ROOM)
    }
    const instance = found ?? this.add(root, onEnd)
    this.running.add(instance)
    instance.upstream.admit(vacated)
    return instance.upstream
  }

  /** The instance for such a client, running or not. Watching it takes no place from another. */
  watchable(root: string, client: McpClientInfo, onEnd: OnEnd): ServerInstance | Failure {
    if (this.closed !== undefined) return { failure: this.closed, sent: 'no' }
    return (this.instanceFor(root, client) ?? this.add(root, onEnd)).upstream
  }

  reap(idleMs: number): void {
    const cutoffMs = performance.now() - idleMs
    for (const { instance, sinceMs } of this.idle()) {
      if (sinceMs < cutoffMs) void this.stop(instance, 'was stopped for being idle')
    }
    for (const instance of this.instances()) {
      if (!this.running.has(instance) && !instance.upstream.isWatched) this.forget(instance)
    }
  }

  /** A reload has replaced the server. */
  retire(): void {
    for (const { upstream } of this.running) upstream.retire('was stopped because its configuration changed')
  }

  async close(reason: string): Promise<void> {
    this.closed = reason
    for (const instance of this.instances()) this.remove(instance, reason)
    await Promise.all(this.stopping)
  }

  private instanceFor(root: string, client: McpClientInfo): PoolEntry | undefined {
    if (this.server.settings.shared) return this.byOwner.get(SHARED)?.[0]
    return this.byOwner.get(root)?.find(({ upstream }) => upstream.suits(client))
  }

  private instances(): PoolEntry[] {
    return [...this.byOwner.values()].flat()
  }

  private idle(): { instance: PoolEntry; sinceMs: number }[] {
    return [...this.running].flatMap((instance) => {
      const sinceMs = instance.upstream.idleSinceMs
      return sinceMs === undefined ? [] : { instance, sinceMs: sinceMs }
    })
  }

  /** The instance that has been idle for longest, among those with no state to lose if there are any. */
  private leastNeeded(): PoolEntry | undefined {
    const idle = this.idle().sort((one, other) => one.sinceMs - other.sinceMs)
    return (idle.find(({ instance }) => !instance.upstream.hasServed) ?? idle[0])?.instance
  }

  private add(root: string, onEnd: OnEnd): PoolEntry {
    const owner = this.server.settings.shared ? SHARED : root
    const instance: PoolEntry = { owner, upstream: new ServerInstance(this.server), unwatch: undefined }
    this.byOwner.set(owner, [...(this.byOwner.get(owner) ?? []), instance])
    if (owner !== SHARED) instance.unwatch = onEnd(() => this.remove(instance, 'ended with its grant'))
    return instance
  }

  private stop(instance: PoolEntry, reason: string): Promise<void> | undefined {
    if (!this.running.delete(instance)) return undefined
    const stopped: Promise<void> = instance.upstream.stop(reason).finally(() => this.stopping.delete(stopped))
    this.stopping.add(stopped)
    return stopped
  }

  private forget(instance: PoolEntry): void {
    const { owner, unwatch } = instance
    const others = (this.byOwner.get(owner) ?? []).filter((other) => other !== instance)
    if (others.length === 0) this.byOwner.delete(owner)
    else this.byOwner.set(owner, others)
    instance.unwatch = undefined
    unwatch?.()
  }

  private remove(instance: PoolEntry, reason: string): void {
    void this.stop(instance, reason)
    this.forget(instance)
  }
}
