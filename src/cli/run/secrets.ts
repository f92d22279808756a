import { readFileSync } from 'node:fs'
import { basename } from 'node:path'
import { COMMON_VARIABLES, fillVariables } from '../../config/secrets.js'
import { ConfigSource, type Environment } from '../../config/source.js'
import { REDACTED, Redactor } from '../../ledger/redactor.js'
import { findPresence } from '../../store/presence.js'

const ENV_FILE = /^\.env(rc|\.(?!example|sample|template).*)?$|\.env$/
/** The line goes whole: npm needs the rest of its file, and would send a blanked token. */
const NPM_LOGIN = /^[ \t]*(\S*:)?_(authToken|auth|password)[ \t]*=(?![ \t]*"?\$\{)[^\r\n]*/gm
/** Ours, and those that would lead a client to another proxy than the gateway. */
const NEVER_INHERITED = /^(METEGATE_\w+|(all|ftp|https?|no)_proxy|npm_config_(https_|no)?proxy)$/i

/** What the config treats as secret, to be kept out of an agent's environment and files. */
export class KnownSecrets {
  private readonly redactor = new Redactor()
  private readonly variables: Set<string>

  /** `variables` are those of the config in force, which may be older than `source`. */
  constructor(source: ConfigSource | undefined, variables: string[]) {
    const environments = [process.env, ...(source === undefined ? [] : [gatewayEnvironment(source)])]
    const found = environments.flatMap((env) =>
      source === undefined
        ? []
        : fillVariables(new ConfigSource(source.file, { ...process.env, ...env }, source.text)).secrets,
    )
    this.variables = new Set([...variables, ...found.flatMap((secrets) => secrets.variables)])
    const named = environments.flatMap((env) => variables.flatMap((name) => env[name]?.trim() ?? []))
    const values = [...named, ...found.flatMap((secrets) => secrets.values)]
    // Files are searched as bytes, one to a character.
    this.redactor.add(...values, ...values.map((value) => Buffer.from(value).toString('latin1')))
  }

  /** Also drops a variable of another name that holds the same value. */
  removeFrom(env: Environment): Environment {
    const harmless = ([name, value = '']: [string, string | undefined]): boolean =>
      !this.variables.has(name) &&
      !NEVER_INHERITED.test(name) &&
      (COMMON_VARIABLES.test(name) || this.redactor.text(value) === value)
    return Object.fromEntries(Object.entries(env).filter(harmless))
  }

  /** The file's bytes without the secrets, or undefined if it holds none. */
  blank(path: string, bytes: Buffer): Buffer | undefined {
    const text = bytes.toString('latin1')
    let blanked = this.redactor.text(text)
    if (ENV_FILE.test(basename(path))) {
      blanked = blanked.replace(/\b(\w+)([ \t]*=[ \t]*)[^\r\n]+/g, (line, name, equals) =>
        this.variables.has(name) ? name + equals + REDACTED : line,
      )
    }
    if (basename(path) === '.npmrc') blanked = blanked.replace(NPM_LOGIN, '')
    return blanked === text ? undefined : Buffer.from(blanked, 'latin1')
  }
}

/** The config's gateway may have been started from a shell that has secrets which this one lacks. */
function gatewayEnvironment(source: ConfigSource): Environment {
  try {
    const pairs = readFileSync(`/proc/${findPresence(source.stateDir())?.pid}/environ`, 'utf8').split('\0')
    return Object.fromEntries(pairs.map((pair) => pair.split(/=(.*)/s, 2)))
  } catch {
    return {}
  }
}
