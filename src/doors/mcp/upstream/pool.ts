import type { Client } from '../call.js'
import type { Server } from './server.js'
import { Upstream } from './upstream.js'
import type { Failure } from './wire.js'

const SHARED = 'shared'

interface Instance {
  owner: string
  upstream: Upstream
  unwatch: (() => void) | undefined
}

/** The running instances of one server: one for each tree of grants, or one for all. */
export class Pool {
  private readonly byOwner = new Map<string, Instance[]>()
  private readonly stopping = new Set<Promise<void>>()
  private count = 0
  private closed: string | undefined

  constructor(private readonly server: Server) {}

  get isEmpty(): boolean {
    return this.count === 0 && this.stopping.size === 0
  }

  /** The instance that a tree has for such a client, if it has one yet. */
  find(root: string, client: Client): Upstream | undefined {
    if (this.server.settings.shared) return this.byOwner.get(SHARED)?.[0]?.upstream
    return this.byOwner.get(root)?.find(({ upstream }) => upstream.suits(client))?.upstream
  }

  /** What is wrong with the instances that a tree uses. */
  faults(root: string): string[] {
    return (this.byOwner.get(root) ?? this.byOwner.get(SHARED) ?? []).flatMap(({ upstream }) => upstream.fault ?? [])
  }

  /** `onEnd` calls back when the tree has ended, until the function that it returns is called. */
  take(root: string, client: Client, onEnd: (ended: () => void) => () => void): Upstream | Failure {
    const found = this.find(root, client)
    if (found) return found
    if (this.closed !== undefined) return { failure: this.closed, sent: 'no' }

    const owner = this.server.settings.shared ? SHARED : root
    let vacated: Promise<void> | undefined
    if (this.count >= this.server.maxInstances) {
      const [longest] = this.idle().sort((a, b) => a.since_ms - b.since_ms)
      if (longest === undefined) {
        return { failure: `has all of its ${this.server.maxInstances} instances in use`, sent: 'no', crowded: true }
      }
      vacated = this.remove(longest.instance, 'was stopped to make room')
    }
    const instance: Instance = { owner, upstream: new Upstream(this.server, vacated), unwatch: undefined }
    this.byOwner.set(owner, [...(this.byOwner.get(owner) ?? []), instance])
    this.count++
    if (owner !== SHARED) instance.unwatch = onEnd(() => this.remove(instance, 'ended with its grant'))
    return instance.upstream
  }

  reap(idle_ms: number): void {
    const cutoff_ms = performance.now() - idle_ms
    for (const { instance, since_ms } of this.idle()) {
      if (since_ms < cutoff_ms) void this.remove(instance, 'was stopped for being idle')
    }
  }

  async close(reason: string): Promise<void> {
    this.closed = reason
    for (const instance of this.instances()) void this.remove(instance, reason)
    await Promise.all(this.stopping)
  }

  private instances(): Instance[] {
    return [...this.byOwner.values()].flat()
  }

  private idle(): { instance: Instance; since_ms: number }[] {
    return this.instances().flatMap((instance) => {
      const since_ms = instance.upstream.idleSince_ms
      return since_ms === undefined ? [] : { instance, since_ms }
    })
  }

  private remove(instance: Instance, reason: string): Promise<void> | undefined {
    const { owner, upstream, unwatch } = instance
    if (upstream.isStopped) return undefined
    const others = (this.byOwner.get(owner) ?? []).filter((other) => other !== instance)
    if (others.length === 0) this.byOwner.delete(owner)
    else this.byOwner.set(owner, others)
    this.count--
    unwatch?.()
    const stopped: Promise<void> = upstream.stop(reason).finally(() => this.stopping.delete(stopped))
    this.stopping.add(stopped)
    return stopped
  }
}
