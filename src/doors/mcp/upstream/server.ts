import { resolve } from 'node:path'
import { isDeepStrictEqual } from 'node:util'
import type { Dispatcher } from 'undici'
import type { ToolServerConfig } from '../../../config/tools.js'
import type { Core } from '../../../gate/core.js'
import { clip } from '../../../ledger/redactor.js'
import { ToolClasses } from '../classing.js'
import type { Era } from '../protocol.js'
import type { Listing } from './catalogue.js'
import { Drift } from './drift.js'
import { HttpWire } from './http-wire.js'
import { Pool } from './pool.js'
import { Probe } from './probe.js'
import { ProcessWire } from './process-wire.js'
import type { Wire, WireEvents } from './wire.js'

const MAX_PROCESSES = 32
const MAX_SESSIONS = 1024
const MAX_LOGGED_LENGTH = 2000
const LOGGED_LINES_PER_SECOND = 100

/** A change to any of these takes a fresh start. */
const LAUNCH_KEYS = ['command', 'env', 'cwd', 'url', 'headers', 'shared', 'sampling', 'roots'] as const

/** An entry under `tools:`, with the instances that run it. */
export class Server {
  readonly probe: Probe
  readonly pool = new Pool(this)
  classes: ToolClasses
  private readonly drift: Drift
  private logged = { second: 0, lines: 0 }

  constructor(
    readonly name: string,
    public settings: ToolServerConfig,
    private readonly core: Core,
    private readonly dispatcher: Dispatcher,
  ) {
    this.classes = new ToolClasses(name, settings)
    this.probe = new Probe(settings.url === undefined ? (events) => this.open(events) : undefined)
    this.drift = new Drift(name, core)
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

  open(events: WireEvents): Wire {
    const { directory } = this.core.config.value
    return openWire(this.settings, directory, this.dispatcher, events, (line) => this.said(line))
  }

  /** Logs what it wrote that is not a message. */
  said(line: string): void {
    const second = Math.floor(performance.now() / 1000)
    if (second !== this.logged.second) this.logged = { second, lines: 0 }
    if (++this.logged.lines > LOGGED_LINES_PER_SECOND) return
    this.core.log.info({ server: this.name }, clip(this.core.redactor.text(line), MAX_LOGGED_LENGTH))
  }

  failed(reason: string): void {
    this.core.log.warn({ server: this.name }, this.core.redactor.text(`The MCP server ${this.name} ${reason}.`))
  }

  toolsListed(era: Era, tools: Listing): Promise<void> {
    return this.drift.note(era, tools)
  }
}

/** `directory` is the config's. `said` gets the lines of a process's standard error. */
export function openWire(
  { command = [], env = {}, cwd = '.', url, headers = {} }: ToolServerConfig,
  directory: string,
  dispatcher: Dispatcher,
  events: WireEvents,
  said: (line: string) => void,
): Wire {
  if (url !== undefined) return new HttpWire({ url, headers, dispatcher }, events)
  return new ProcessWire({ command, env, cwd: resolve(directory, cwd) }, events, said)
}
