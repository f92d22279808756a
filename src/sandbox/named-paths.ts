import { existsSync, statSync } from 'node:fs'
import { dirname, resolve } from 'node:path'
import { fillVariables } from '../config/secrets.js'
import type { ConfigSource } from '../config/source.js'
import { asGatewaySees } from './gateway-view.js'

/** How an MCP server is started. */
export interface Program {
  command: string[]
  cwd: string
  /** Its own, over the gateway's PATH. */
  env: Partial<Record<string, string>>
}

/** Both by the path of their setting, such as `tls.gateway.key_file` or `tools.desk`. */
export interface NamedPaths {
  /** The files that the gateway runs or believes. */
  files: Map<string, string>
  programs: Map<string, Program>
}

/** They are found without the schema, which takes too long to load for a run. */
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
