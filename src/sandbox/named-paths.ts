import { existsSync, readFileSync, statSync } from 'node:fs'
import { dirname, resolve } from 'node:path'
import { fillVariables } from '../config/secrets.js'
import type { ServerProgram } from '../config/sections/tools.js'
import { ConfigSource } from '../config/source.js'
import { findRuntimeInfo } from '../store/admin/runtime-info.js'

/** The files and programs that a config names, each by its setting, such as `tls.gateway.key_file` or `tools.desk`. */
export interface NamedPaths {
  /** The files that the gateway runs or trusts. */
  files: Map<string, string>
  programs: Map<string, ServerProgram>
}

/** Finds the paths by walking the raw config, because its schema takes too long to load for a run. */
export function namedPaths(given: ConfigSource | undefined): NamedPaths {
  const named: NamedPaths = { files: new Map(), programs: new Map() }
  if (given === undefined) return named
  const source = asGatewaySees(given)
  const walk = (value: unknown, setting: string[], from: string): void => {
    const path = typeof value === 'string' ? resolve(from, value) : ''
    if (existsSync(path) && statSync(path).isFile()) named.files.set(setting.join('.'), path)
    if (typeof value !== 'object' || value === null || setting[0] === 'profiles') return
    const cwd = 'cwd' in value && typeof value.cwd === 'string' ? resolve(from, value.cwd) : from
    if ('command' in value && Array.isArray(value.command)) {
      // A server has the gateway's PATH, unless its own variables set another.
      const pairs = Object.entries({ PATH: source.env.PATH, ...('env' in value && Object(value.env)) })
      const env = Object.fromEntries(pairs.map(([name, text]) => [name, String(text)]))
      named.programs.set(setting.join('.'), { command: value.command.map(String), cwd, env })
    }
    for (const [key, item] of Object.entries(value)) walk(item, [...setting, key], cwd)
  }
  walk(fillVariables(source).data, [], dirname(source.file))
  return named
}

export function gatewayCertificate({ files }: NamedPaths): string | undefined {
  return files.get('tls.gateway.cert_file')
}

/** The files that hold the private keys of the gateway's certificates. */
export function keyFiles({ files }: NamedPaths): string[] {
  return [...files].flatMap(([setting, path]) => (setting.endsWith('.key_file') ? path : []))
}

/**
 * Returns the config with the running gateway's variables. The gateway may have been started from a shell with other
 * secrets, or another PATH.
 */
export function asGatewaySees(source: ConfigSource): ConfigSource {
  try {
    const pairs = readFileSync(`/proc/${findRuntimeInfo(source.stateDir())?.pid}/environ`, 'utf8').split('\0')
    const env = Object.fromEntries(pairs.map((pair) => pair.split(/=(.*)/s, 2)))
    return new ConfigSource(source.file, { ...source.env, ...env }, source.text)
  } catch {
    // No gateway is running, or this system does not show its environment.
    return source
  }
}
