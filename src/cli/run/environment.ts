// The variables that point an unmodified agent at the gateway.
import type { GatewayDescription } from '../../api/admin/gateway.js'
import type { IssuedGrant } from '../../gate/lifecycle/issue.js'
import { type ClientSettings, clientVariables } from '../../sandbox/client-settings.js'
import { modelVariables } from './model-variables.js'

interface AgentEnvOptions extends ClientSettings {
  grant: IssuedGrant
  apis: GatewayDescription['apis']
  models: GatewayDescription['models']
}

export function agentVariables({ grant, apis, models, ...client }: AgentEnvOptions): Record<string, string> {
  const { url } = client
  const { id, token } = grant
  const mcp = { type: 'http', url: `${url.origin}/mcp`, headers: { Authorization: `Bearer ${token}` } }
  return {
    METEGATE_URL: url.origin,
    METEGATE_TOKEN: token,
    METEGATE_GRANT: id,
    METEGATE_MCP_URL: mcp.url,
    METEGATE_MCP_CONFIG: JSON.stringify({ mcpServers: { metegate: mcp } }),
    ...Object.assign({}, ...Object.entries(apis).map(([name, api]) => apiVariables(name, api, url, token))),
    ...modelVariables(models, url, token),
    ...clientVariables(client, token),
  }
}

/** The two common model SDKs will not start without a key, so they get the grant's token in its place. */
function apiVariables(name: string, apiUrl: string, gateway: URL, token: string): Record<string, string> {
  const base = `${gateway.origin}/api/${name}`
  const own = { [`METEGATE_API_${name.toUpperCase().replaceAll('-', '_')}`]: base }
  const [, host, path] = /^https?:\/\/([^/]*)(.*?)\/*$/i.exec(apiUrl) ?? []
  if (name === 'openai' || host === 'api.openai.com') {
    return { ...own, OPENAI_BASE_URL: path === '' ? `${base}/v1` : base, OPENAI_API_KEY: token }
  }
  if (name === 'anthropic' || host === 'api.anthropic.com') {
    // This SDK adds `/v1` itself. If the API's URL has it already, calls go by the proxy instead.
    return { ...own, ...(!path?.endsWith('/v1') && { ANTHROPIC_BASE_URL: base }), ANTHROPIC_AUTH_TOKEN: token }
  }
  return own
}

/**
 * Returns the gateway port's address. The gateway knows it only as its own machine sees it, so for a gateway elsewhere
 * the admin port's host is used.
 */
export function gatewayUrl(gateway: GatewayDescription, adminUrl: string, given?: string): URL {
  if (given !== undefined) {
    if (/^https?:\/\//.test(given) && URL.canParse(given)) return new URL(given)
    throw new Error(`The gateway's address is an http or https URL, not "${given}".`)
  }
  const url = new URL(gateway.url)
  if (process.env.METEGATE_ADMIN_URL) url.hostname = new URL(adminUrl).hostname
  return url
}
