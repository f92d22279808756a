import { isDeepStrictEqual } from 'node:util'
import type { ToolServerConfig } from '../../../config/sections/tools.js'
import type { Services } from '../../../gate/services.js'
import { clip } from '../../../redaction/redactor.js'
import { logFault } from '../../../store/faults.js'
import { ToolClasses } from '../classify.js'
import { DiscoveryProbe } from './connection.js'
import { ToolDrift } from './drift.js'
import { mayHaveLogin } from './login/challenge.js'
import { ServerLogin } from './login/credentials.js'
import { RestartNotices } from './restarts.js'
import type { ServerEgress } from './server-egress.js'
import { openTransport, type TransportOptions } from './transport/open.js'
import type { Transport, TransportEvents, TransportResources } from './transport/transport.js'

/** These are the defaults of `max_instances`. Both are round guesses: a process costs far more than an HTTP session. */
const DEFAULT_MAX_PROCESSES = 32
const DEFAULT_MAX_HTTP_SESSIONS = 1024
/** These keep a talkative server from flooding the gateway's log. Both are round guesses. */
const MAX_LOGGED_LENGTH = 2000
const MAX_LOGGED_LINES_PER_SECOND = 100

/** A change to any of these settings needs a new process or HTTP session. */
const LAUNCH_KEYS = [
  'command',
  'env',
  'cwd',
  'confine',
  'url',
  'headers',
  'oauth',
  'shared',
  'sampling',
  'roots',
] as const

/** An entry under `tools:` in the config, with all that its instances share. */
export class McpServer {
  classes: ToolClasses
  readonly probe: DiscoveryProbe
  readonly drift: ToolDrift
  readonly login: ServerLogin | undefined
  private logged = { second: 0, lines: 0 }

  constructor(
    readonly name: string,
    public settings: ToolServerConfig,
    private readonly services: Services,
    private readonly resources: TransportResources,
    private readonly egress: ServerEgress,
    /** A server that a reload replaces passes this to its successor, so that its callers are told of the restart. */
    readonly restartNotices = new RestartNotices(name),
  ) {
    this.classes = new ToolClasses(name, settings)
    this.probe = new DiscoveryProbe(settings.url === undefined ? (events) => this.openTransport(events) : undefined)
    this.drift = new ToolDrift(name, services)
    this.login = mayHaveLogin(settings) ? new ServerLogin(name, settings, services) : undefined
  }

  get maxInstances(): number {
    const { max_instances, url } = this.settings
    return max_instances ?? (url === undefined ? DEFAULT_MAX_PROCESSES : DEFAULT_MAX_HTTP_SESSIONS)
  }

  /** Applies new settings. If they need a restart, it changes nothing and returns false. */
  tryUpdate(settings: ToolServerConfig): boolean {
    if (LAUNCH_KEYS.some((key) => !isDeepStrictEqual(settings[key], this.settings[key]))) return false
    this.settings = settings
    this.classes = new ToolClasses(this.name, settings)
    return true
  }

  openTransport(events: TransportEvents): Transport {
    const { settings, resources, login: credentials } = this
    const options: TransportOptions = {
      settings,
      config: this.services.config.value,
      resources,
      credentials,
      launchWithEgress: (plan) => this.egress.launch({ ...plan, server: this.name }),
      onStderr: (line) => this.logOutput(line),
    }
    return openTransport(options, events)
  }

  /** Logs a line that the server wrote and that is not a JSON-RPC message. */
  logOutput(line: string): void {
    const second = Math.floor(performance.now() / 1000)
    if (second !== this.logged.second) this.logged = { second, lines: 0 }
    if (++this.logged.lines > MAX_LOGGED_LINES_PER_SECOND) return
    this.services.log.info({ server: this.name }, clip(this.services.redactor.text(line), MAX_LOGGED_LENGTH))
  }

  /** Logs a fault of the gateway's own. */
  logFault(error: unknown): void {
    logFault(this.services.log, error, `a message of the MCP server ${this.name} was not handled`)
  }

  /** Logs a failure of the server. The reason completes the sentence "The server ...". */
  logFailure(reason: string): void {
    this.services.log.warn({ server: this.name }, this.services.redactor.text(`The MCP server ${this.name} ${reason}.`))
  }
}
