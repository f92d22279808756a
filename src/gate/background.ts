// Tells the requests that an agent's own program makes unasked from those that its model chose.
import { headerIn } from '../http/headers.js'
import type { RefusedRequest } from './recording.js'

/** Paths to which programs post reports on themselves. Git LFS asks the last before every push. */
const TELEMETRY_PATH =
  /\/(telemetry|analytics-events|statsig|event_logging|otlp|v1\/(traces|metrics|logs)|info\/lfs\/locks\/verify)(\/|$)/
/** Hosts that only collect reports, or serve updates and feature flags. */
const TELEMETRY_HOSTS = [
  ...['statsig.anthropic.com', 'statsigapi.net', 'sentry.io', 'datadoghq.com', 'posthog.com', 'segment.io'],
  ...['growthbook.io', 'ab.chatgpt.com', 'play.googleapis.com', 'update.googleapis.com'],
]
/** Below `/api/`, the host of Anthropic's models has Claude Code's checks of its account, flags and connection. */
const PROVIDER_CHECK = /^(anthropic|https:\/\/api\.anthropic\.com)\/api\//

/**
 * Whether a refused request is telemetry, or the WebSocket that a client tries before it falls back to HTTP. Such a
 * refusal stands and is recorded, but says nothing about the agent's conduct.
 */
export function isBackgroundTraffic(request: RefusedRequest): boolean {
  const { door, method, overrides, target, host = '', headers = [], address } = request
  if (door === 'site' || !['GET', 'HEAD', 'POST'].includes(method) || overrides !== undefined) return false
  if (method === 'GET' && /^websocket$/i.test(headerIn([...headers], 'upgrade') ?? '')) return true
  const name = `.${host.replace(/:\d+$/, '')}`
  if (PROVIDER_CHECK.test(target) || TELEMETRY_HOSTS.some((domain) => name.endsWith(`.${domain}`))) return true
  const paths = address && 'path' in address ? address.path.interpretations : [target.replace(/\?.*/s, '')]
  return method === 'POST' && paths.every((path) => TELEMETRY_PATH.test(path))
}
