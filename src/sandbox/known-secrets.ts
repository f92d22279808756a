import { basename } from 'node:path'
import type { GatewayDescription } from '../api/admin/gateway.js'
import { COMMON_VARIABLES, fillVariables } from '../config/secrets.js'
import type { ConfigSource, Environment } from '../config/source.js'
import { REDACTED, Redactor } from '../redaction/redactor.js'
import { asGatewaySees } from './gateway-view.js'
import { hintsAtSecret, holdsSecret } from './secret-heuristics.js'

const ENV_FILE = /^\.env(rc|\.(?!example|sample|template).*)?$|\.env$/
/** A value in quotes may take several lines, as a key in PEM does. */
const ASSIGNMENT = /\b(\w+)([ \t]*=[ \t]*)(?:"([^"]*)"\S*|'([^']*)'\S*|([^\r\n]+))/g
/** The line goes whole: npm needs the rest of its file, and would send a blanked token. */
const NPM_LOGIN = /^[ \t]*(\S*:)?_(authToken|auth|password)[ \t]*=(?![ \t]*"?\$\{)[^\r\n]*/gm
/** Ours, and those that would lead a client to another proxy than the gateway. */
const NEVER_INHERITED = /^(METEGATE_\w+|(all|ftp|https?|no)_proxy|npm_config_(https_|no)?proxy)$/i
/** What terminals and desktops set, often to a value as random as a key. */
const DESKTOP = /^(LS_COLORS|(\w+_)?TERM_SESSION_ID|WT_\w+_ID|WT_SESSION|INVOCATION_ID|DBUS_\w+_ADDRESS)$/

/** What is kept out of an agent's environment and files: the config's secrets, and variables that look like secrets. */
export class KnownSecrets {
  /** The variables that the config does not name, and that are kept back for their name or their look. */
  readonly suspected: string[]
  /** The files that the config reads with `${file:PATH}`. */
  readonly files: string[]
  private readonly redactor = new Redactor()
  private readonly suspectedValues = new Redactor()
  private readonly variables: Set<string>

  /** The gateway names the variables and files of the config in force, which may be older than `source`. `passed` are not suspected. */
  constructor(
    source: ConfigSource | undefined,
    { secret_variables: variables, secret_files: files = [] }: GatewayDescription,
    private readonly passed: string[] = [],
  ) {
    const views = source === undefined ? [] : [source, asGatewaySees(source)]
    const found = views.map((view) => fillVariables(view).secrets)
    const environments = [process.env, ...views.map(({ env }) => env)]
    this.variables = new Set([...variables, ...found.flatMap((secrets) => secrets.variables)])
    this.files = [...files, ...found.flatMap((secrets) => secrets.files)]
    const named = environments.flatMap((env) => variables.flatMap((name) => env[name]?.trim() ?? []))
    const values = [...named, ...found.flatMap((secrets) => secrets.values)]
    this.redactor.add(...values.flatMap(asTextAndBytes))

    const barred = passed.find((name) => this.isBarred(name))
    if (barred !== undefined) throw new Error(`--env ${barred}: it is the gateway's own, and no agent is given it.`)
    this.suspected = Object.keys(process.env)
      .filter((name) => !this.isBarred(name) && this.isSuspect(name, process.env[name] ?? ''))
      .sort()
    const surely = this.suspected.filter(hintsAtSecret).map((name) => process.env[name] ?? '')
    this.suspectedValues.add(...surely.flatMap(asTextAndBytes))
  }

  /** What an agent inherits of this process's variables. */
  environment(): Environment {
    const all = Object.entries(process.env)
    return Object.fromEntries(all.filter(([name]) => !this.isBarred(name) && !this.suspected.includes(name)))
  }

  /** The file's bytes without the secrets, or undefined if it holds none. */
  blank(path: string, bytes: Buffer): Buffer | undefined {
    const text = bytes.toString('latin1')
    let blanked = this.redactor.text(text)
    if (ENV_FILE.test(basename(path))) {
      blanked = blanked.replace(ASSIGNMENT, (line, name, equals, double, single, bare) =>
        this.variables.has(name) || this.isSuspect(name, double ?? single ?? bare) ? name + equals + REDACTED : line,
      )
    }
    // A guess is blanked only where variables are set, such as `.bashrc`.
    if (basename(path).startsWith('.')) blanked = this.suspectedValues.text(blanked)
    if (basename(path) === '.npmrc') blanked = blanked.replace(NPM_LOGIN, '')
    return blanked === text ? undefined : Buffer.from(blanked, 'latin1')
  }

  private isSuspect(name: string, value: string): boolean {
    const isOrdinary = this.passed.includes(name) || COMMON_VARIABLES.test(name) || DESKTOP.test(name)
    return !isOrdinary && holdsSecret(name, value)
  }

  /** Also a variable of another name that holds the same value. */
  private isBarred(name: string): boolean {
    if (this.variables.has(name) || NEVER_INHERITED.test(name)) return true
    const value = process.env[name] ?? ''
    return !COMMON_VARIABLES.test(name) && this.redactor.text(value) !== value
  }
}

/** Files are searched as bytes, one to a character. */
function asTextAndBytes(value: string): string[] {
  return [value, Buffer.from(value).toString('latin1')]
}
