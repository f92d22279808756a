/** The revisions of MCP that the door speaks, and the names that the specification defines. */
import { createRequire } from 'node:module'
import { ERROR, errorReply, type JsonRpcError } from './json-rpc.js'

/** These are the specification's words: `modern` revisions are stateless, and `legacy` ones begin with `initialize`. */
export type Era = 'modern' | 'legacy'

export const MODERN_VERSION = '2026-07-28'
export const LATEST_LEGACY_VERSION = '2025-11-25'
export const LEGACY_VERSIONS = [LATEST_LEGACY_VERSION, '2025-06-18', '2025-03-26', '2024-11-05']

/** The keys that the specification reserves in `_meta`. */
export const META = {
  version: 'io.modelcontextprotocol/protocolVersion',
  capabilities: 'io.modelcontextprotocol/clientCapabilities',
  clientInfo: 'io.modelcontextprotocol/clientInfo',
  serverInfo: 'io.modelcontextprotocol/serverInfo',
  logLevel: 'io.modelcontextprotocol/logLevel',
  subscription: 'io.modelcontextprotocol/subscriptionId',
  relatedTask: 'io.modelcontextprotocol/related-task',
} as const

export const TASKS_EXTENSION = 'io.modelcontextprotocol/tasks'

const VERSION: string = createRequire(import.meta.url)('../../../../package.json').version

/** The gateway's own `Implementation` object, as JSON text. */
export const OUR_INFO = JSON.stringify({ name: 'metegate', version: VERSION })

/** The lists that a server keeps, by their key in a result. `namedBy` is the member that identifies an entry. */
export const LISTS = {
  tools: { method: 'tools/list', capability: 'tools', namedBy: 'name' },
  prompts: { method: 'prompts/list', capability: 'prompts', namedBy: 'name' },
  resources: { method: 'resources/list', capability: 'resources', namedBy: 'uri' },
  resourceTemplates: { method: 'resources/templates/list', capability: 'resources', namedBy: 'uriTemplate' },
} as const

export type ListKind = keyof typeof LISTS

/**
 * For each `list_changed` notification: the lists that it makes stale, and the filter by which a modern client asks for
 * it.
 */
export const LIST_CHANGES = new Map<string, { kinds: ListKind[]; filter: string }>([
  ['notifications/tools/list_changed', { kinds: ['tools'], filter: 'toolsListChanged' }],
  ['notifications/prompts/list_changed', { kinds: ['prompts'], filter: 'promptsListChanged' }],
  [
    'notifications/resources/list_changed',
    { kinds: ['resources', 'resourceTemplates'], filter: 'resourcesListChanged' },
  ],
])

const LOG_LEVELS = ['debug', 'info', 'notice', 'warning', 'error', 'critical', 'alert', 'emergency']

/**
 * Whether a client wants a log message. If it has set no level, a legacy client gets all and a modern one gets none.
 */
export function wantsLog(era: Era, clientLevel: string | undefined, messageLevel = ''): boolean {
  if (clientLevel === undefined) return era === 'legacy'
  return LOG_LEVELS.indexOf(messageLevel) >= LOG_LEVELS.indexOf(clientLevel)
}

/** Returns an error unless this is one of the specification's log levels. */
export function checkLogLevel(level = ''): JsonRpcError | undefined {
  if (LOG_LEVELS.includes(level)) return undefined
  return errorReply(ERROR.invalidParams, `The log level must be one of ${LOG_LEVELS.join(', ')}.`)
}
