// The variables that point an unmodified agent at the gateway, and the files that they name.
import { createHash } from 'node:crypto'
import { existsSync, mkdirSync, readFileSync, renameSync, writeFileSync } from 'node:fs'
import { isIP } from 'node:net'
import { join } from 'node:path'
import { rootCertificates } from 'node:tls'
import type { GatewayDescription } from '../../api/admin/gateway.js'
import { stateHome } from '../../config/source.js'
import type { IssuedGrant } from '../../gate/lifecycle/issue.js'

const AGENT_FILES = { ca: 'ca.pem', bundle: 'ca-bundle.pem', preload: 'node-proxy.cjs' }
const CERTIFICATE = /-----BEGIN CERTIFICATE-----[^-]+-----END CERTIFICATE-----/g

/** curl reads only the lowercase `http_proxy`; other clients read only capitals, or a name of their own. */
const PROXY_VARIABLES = [
  'http_proxy',
  'https_proxy',
  'HTTP_PROXY',
  'HTTPS_PROXY',
  'npm_config_proxy',
  'npm_config_https_proxy',
]
const NO_PROXY_VARIABLES = ['no_proxy', 'NO_PROXY']
/** Each of these replaces a client's trusted roots. */
const CA_BUNDLE_VARIABLES = [
  'SSL_CERT_FILE',
  'CURL_CA_BUNDLE',
  'REQUESTS_CA_BUNDLE',
  'GIT_SSL_CAINFO',
  'GIT_PROXY_SSL_CAINFO',
  'PIP_CERT',
  'npm_config_cafile',
  'CARGO_HTTP_CAINFO',
  'AWS_CA_BUNDLE',
  'DENO_CERT',
]

interface AgentEnvOptions {
  /** The gateway port, as the agent reaches it. */
  url: URL
  grant: IssuedGrant
  apis: GatewayDescription['apis']
  /** Where the agent sees the files of `writeAgentFiles`. */
  files: string
  nodeOptions?: string
}

export function agentVariables({ url, grant, apis, files, nodeOptions }: AgentEnvOptions): Record<string, string> {
  const { id, token } = grant
  const allSetTo = (names: string[], value: string): Record<string, string> =>
    Object.fromEntries(names.map((name) => [name, value]))
  const mcp = { type: 'http', url: `${url.origin}/mcp`, headers: { Authorization: `Bearer ${token}` } }
  // curl cannot exempt one port of a host from the proxy. The proxy makes up for that in plain HTTP, but not in TLS.
  const notProxied = url.protocol === 'https:' && !isIP(url.hostname) ? url.hostname : url.host
  const preload = `--require ${JSON.stringify(join(files, AGENT_FILES.preload))}`
  return {
    METEGATE_URL: url.origin,
    METEGATE_TOKEN: token,
    METEGATE_GRANT: id,
    METEGATE_MCP_URL: mcp.url,
    METEGATE_MCP_CONFIG: JSON.stringify({ mcpServers: { metegate: mcp } }),
    ...Object.assign({}, ...Object.entries(apis).map(([name, api]) => apiVariables(name, api, url, token))),
    // The user's name tells the proxy at which port the agent knows it, which a relay or a container may change.
    ...allSetTo(PROXY_VARIABLES, `${url.protocol}//port${url.port}:${token}@${url.host}`),
    ...allSetTo(NO_PROXY_VARIABLES, notProxied),
    ...allSetTo(CA_BUNDLE_VARIABLES, join(files, AGENT_FILES.bundle)),
    NODE_EXTRA_CA_CERTS: join(files, AGENT_FILES.ca),
    NODE_USE_ENV_PROXY: '1',
    NODE_OPTIONS: nodeOptions ? `${nodeOptions} ${preload}` : preload,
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

/**
 * Writes the files that an agent's variables name, and returns their directory. Nothing in it is secret: of the files in
 * `alsoTrusted`, which may hold a key too, only the certificates are taken.
 */
export function writeAgentFiles(gatewayCa: string, directory?: string, alsoTrusted: string[] = []): string {
  const others = alsoTrusted.flatMap((file) => readFileSync(file, 'utf8').match(CERTIFICATE) ?? [])
  const ca = gatewayCa + others.map((certificate) => `${certificate}\n`).join('')
  const digest = createHash('sha256').update(ca).digest('hex').slice(0, 12)
  const target = directory ?? join(stateHome(process.env), 'agent-files', digest)
  mkdirSync(target, { recursive: true })
  writeAtomically(join(target, AGENT_FILES.ca), ca)
  // A host with `tunnel: true` shows its own certificate, so the public roots must stay trusted.
  writeAtomically(join(target, AGENT_FILES.bundle), `${ca}${rootCertificates.join('\n')}\n`)
  writeAtomically(
    join(target, AGENT_FILES.preload),
    readFileSync(new URL('../../http/node-proxy.cjs', import.meta.url), 'utf8'),
  )
  return target
}

/** Replaces the file by a rename, since another run may be reading it. */
function writeAtomically(path: string, text: string): void {
  if (existsSync(path) && readFileSync(path, 'utf8') === text) return
  writeFileSync(`${path}.${process.pid}`, text)
  renameSync(`${path}.${process.pid}`, path)
}
