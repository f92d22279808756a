import { resolve } from 'node:path'
import type { Config } from '../../../../config/config.js'
import type { ToolServerConfig } from '../../../../config/sections/tools.js'
import { HttpTransport } from './http.js'
import { StdioTransport } from './stdio.js'
import type { ServerCredentials, Transport, TransportEvents, TransportResources } from './transport.js'

export interface TransportOptions {
  settings: ToolServerConfig
  config: Config
  resources: TransportResources
  credentials?: ServerCredentials
  /** Gets each line of a process's standard error. */
  onStderr?(line: string): void
}

/** Starts a server's process, or prepares to reach it over HTTP. */
export function openTransport(options: TransportOptions, events: TransportEvents): Transport {
  const { settings, config, resources, credentials, onStderr = () => undefined } = options
  const { command = [], env = {}, cwd = '.', url, headers = {} } = settings
  if (url !== undefined) return new HttpTransport({ url, headers, credentials }, resources, events)
  return new StdioTransport({ command, env, cwd: resolve(config.directory, cwd) }, resources.memory, events, onStderr)
}
