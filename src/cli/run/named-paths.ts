import { existsSync, statSync } from 'node:fs'
import { dirname, resolve } from 'node:path'
import { fillVariables } from '../../config/secrets.js'
import type { ConfigSource } from '../../config/source.js'

export interface NamedPaths {
  /** The files that the gateway runs or believes, by the path of their setting, such as `tls.gateway.key_file`. */
  files: Map<string, string>
  /** The directory in which each MCP server runs, by the path of its entry. */
  workplaces: Map<string, string>
}

/** They are found without the schema, which takes too long to load for a run. */
export function namedPaths(source: ConfigSource | undefined): NamedPaths {
  const named: NamedPaths = { files: new Map(), workplaces: new Map() }
  const walk = (value: unknown, setting: string[], from: string): void => {
    const path = typeof value === 'string' ? resolve(from, value) : ''
    if (existsSync(path) && statSync(path).isFile()) named.files.set(setting.join('.'), path)
    if (typeof value !== 'object' || value === null || setting[0] === 'profiles') return
    const cwd = 'cwd' in value && typeof value.cwd === 'string' ? resolve(from, value.cwd) : from
    if ('command' in value && existsSync(cwd)) named.workplaces.set(setting.join('.'), cwd)
    for (const [key, item] of Object.entries(value)) walk(item, [...setting, key], cwd)
  }
  if (source !== undefined) walk(fillVariables(source).data, [], dirname(source.file))
  return named
}
