import type { IncomingHttpHeaders } from 'node:http'
import { createRequire } from 'node:module'

const MAX_READ = 512

// The package's ES module imports JSON, which some releases of Node 20 and 22 answer with a warning.
const crawlers: { pattern: string; tags?: string[] }[] = createRequire(import.meta.url)('crawler-user-agents')
const patterns = crawlers.filter(({ tags }) => tags?.includes('ai-crawler')).map(({ pattern }) => pattern)
const AI_AGENT = new RegExp([...patterns, '\\b[Mm]etegate/'].join('|'))

/** Whether a client says of itself that it is an AI agent. Search engines, git, probes and feed readers do not. */
export function declaresAgent(headers: IncomingHttpHeaders): boolean {
  return AI_AGENT.test(headers['user-agent']?.slice(0, MAX_READ) ?? '')
}
