import { resolve } from 'node:path'
import { isDeepStrictEqual } from 'node:util'
import type { ToolServerConfig } from '../../../config/sections/tools.js'
import type { Services } from '../../../gate/services.js'
import { clip } from '../../../redaction/redactor.js'
import { logFault } from '../../../store/faults.js'
import { ToolClasses } from '../classify.js'
import { Probe } from './connection.js'
import { Drift } from './drift.js'
import { InstancePool } from './pool.js'
import { Restarts } from './restarts.js'
import { HttpTransport } from './transport/http.js'
import { StdioTransport } from './transport/stdio.js'
import type { Transport, TransportEvents, WireResources } from './transport/transport.js'

const REAP_EVERY_MS = 1000
const MAX_PROCESSES = 32
const MAX_SESSIONS = 1024
const MAX_LOGGED_LENGTH = 2000
const LOGGED_LINES_PER_SECOND = 100

/** A change to any of these takes a fresh start. */
const LAUNCH_KEYS = ['command', 'env', 'cwd', 'url', 'headers', 'shared', 'sampling', 'roots'] as const

/** The configured servers, in the order of the file. A reload restarts only those whose launch has changed. */
export class McpServers {
  private current = new Map<string, McpServer>()
  /** Servers that a reload replaced, until their calls have finished. */
  private readonly retired = new Set<McpServer>()
  private readonly timer = setInterval(() => this.reap(), REAP_EVERY_MS).unref()

  constructor(
    private readonly services: Services,
    private readonly resources: WireResources,
  ) {
    this.configure()
  }

  get all(): McpServer[] {
    return [...this.current.values()]
  }

  named(name: string): McpServer | undefined {
    return this.current.get(name)
  }

  configure(): void {
    const previous = this.current
    this.current = new Map()
    for (const [name, settings] of this.services.config.value.tools) {
      const kept = previous.get(name)
      this.current.set(
        name,
        kept?.adopt(settings) ? kept : new McpServer(name, settings, this.services, this.resources, kept?.restarts),
      )
    }
    for (const server of previous.values()) {
      if (this.current.get(server.name) === server) continue
      server.pool.retire()
      this.retired.add(server)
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

/** An entry under `tools:`, with the instances that run it. */
export class McpServer {
  readonly probe: Probe
  readonly pool = new InstancePool(this)
  classes: ToolClasses
  readonly drift: Drift
  private logged = { second: 0, lines: 0 }

  constructor(
    readonly name: string,
    public settings: ToolServerConfig,
    private readonly services: Services,
    private readonly resources: WireResources,
    /** A server that a reload replaces hands this on, so that its callers are told. */
    readonly restarts = new Restarts(name),
  ) {
    this.classes = new ToolClasses(name, settings)
    this.probe = new Probe(settings.url === undefined ? (events) => this.open(events) : undefined)
    this.drift = new Drift(name, services)
  }

  get maxInstances(): number {
    return this.settings.max_instances ?? (this.settings.url === undefined ? MAX_PROCESSES : MAX_SESSIONS)
  }

  /** Takes on new settings, unless they need a fresh start. */
  adopt(settings: ToolServerConfig): boolean {
    if (LAUNCH_KEYS.some((key) => !isDeepStrictEqual(settings[key], this.settings[key]))) return false
    this.settings = settings
    this.classes = new ToolClasses(this.name, settings)
    return true
  }

  open(events: TransportEvents): Transport {
    const { directory } = this.services.config.value
    return openTransport(this.settings, directory, this.resources, events, (line) => this.said(line))
  }

  /** Logs what it wrote that is not a message. */
  said(line: string): void {
    const second = Math.floor(performance.now() / 1000)
    if (second !== this.logged.second) this.logged = { second, lines: 0 }
    if (++this.logged.lines > LOGGED_LINES_PER_SECOND) return
    this.services.log.info({ server: this.name }, clip(this.services.redactor.text(line), MAX_LOGGED_LENGTH))
  }

  logFault(error: unknown): void {
    logFault(this.services.log, error, `a message of the MCP server ${this.name} was not handled`)
  }

  failed(reason: string): void {
    this.services.log.warn({ server: this.name }, this.services.redactor.text(`The MCP server ${this.name} ${reason}.`))
  }
}

/** `directory` is the config's. `said` gets the lines of a process's standard error. */
export function openTransport(
  { command = [], env = {}, cwd = '.', url, headers = {} }: ToolServerConfig,
  directory: string,
  resources: WireResources,
  events: TransportEvents,
  said: (line: string) => void,
): Transport {
  if (url !== undefined) return new HttpTransport({ url, headers }, resources, events)
  return new StdioTransport({ command, env, cwd: resolve(directory, cwd) }, resources.memory, events, said)
}
