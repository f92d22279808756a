import { existsSync, readFileSync } from 'node:fs'
import type { ConnectionOptions } from 'node:tls'
import type { Command } from 'commander'
import { UNNAMED_TASK } from '../../grants/identity.js'
import { GRANT_FILE, type SandboxGrant } from '../../sandbox/ipc.js'
import { findRuntimeInfo } from '../../store/admin/runtime-info.js'
import { sourceOf } from '../connect/admin-client.js'
import { globals } from '../terminal/output.js'

interface McpOptions {
  url?: string
  profile?: string
  shared?: boolean
  agent: string
  task: string
}

export function addMcp(program: Command): void {
  program
    .command('mcp [server]')
    .description('speak MCP on standard input and output, under the grant in METEGATE_TOKEN')
    .option('--url <url>', "the gateway's address (default: METEGATE_URL, or else the config's running gateway)")
    .option('--profile <name>', 'issue a grant from this profile instead, starting the gateway if need be')
    .option('--shared', 'with --profile: use one grant for all the bridges that one host starts')
    .option('--agent <name>', 'with --profile: who holds it', 'mcp')
    .option('--task <name>', 'with --profile: the job that it is for', UNNAMED_TASK)
    .action(async (server: string | undefined, options: McpOptions, command: Command) => {
      const stop = new AbortController()
      for (const signal of ['SIGTERM', 'SIGINT', 'SIGHUP']) process.once(signal, () => stop.abort())
      const { McpBridge } = await import('../connect/mcp-bridge.js')
      const { Dialer } = await import('../../http/client/dialer.js')
      const grant = await grantFor(options, command)
      const named = options.url || process.env.METEGATE_URL
      const gateway = (named || grant.url || (await runningGateway(command))).replace(/\/+$/, '')
      if (!/^https?:\/\//.test(gateway)) throw new Error(`The gateway's address is an http URL, not "${gateway}".`)
      const url = `${gateway.replace(/\/mcp$/, '')}/mcp${server === undefined ? '' : `/${encodeURIComponent(server)}`}`

      const isOwnOverTls = !named && !process.env.METEGATE_ADMIN_URL && gateway.startsWith('https:')
      const httpClient = new Dialer(undefined, isOwnOverTls ? await trustInOwnGateway(command) : undefined)
      const endpoint = { url, headers: { authorization: `Bearer ${grant.token}` }, httpClient }
      await new McpBridge(endpoint, process.stdout).run(process.stdin, stop.signal)
      process.stdin.destroy()
      await Promise.all([httpClient.close(), grant.end?.()])
    })
}

async function runningGateway(command: Command): Promise<string> {
  const runtimeInfo = findRuntimeInfo((await sourceOf(command)).stateDir())
  if (runtimeInfo !== undefined) return runtimeInfo.gateway
  throw new Error(
    `No gateway is running for ${globals(command).config}. Start one with \`metegate serve\`, or give --url.`,
  )
}

async function trustInOwnGateway(command: Command): Promise<ConnectionOptions | undefined> {
  const { gatewayCertificate, namedPaths } = await import('../../sandbox/named-paths.js')
  const { pinnedTo } = await import('../../http/client/gateway-dial.js')
  return pinnedTo(gatewayCertificate(namedPaths(await sourceOf(command))))
}

/**
 * Returns the grant in `METEGATE_TOKEN`, or with `--profile` issues one that ends when this process does. Under `run`
 * nothing can be issued, so the same command uses the run's grant.
 */
async function grantFor(
  { profile, shared, agent, task }: McpOptions,
  command: Command,
): Promise<{ token: string; url?: string; end?(): unknown }> {
  const ofSandbox: SandboxGrant | undefined = existsSync(GRANT_FILE)
    ? JSON.parse(readFileSync(GRANT_FILE, 'utf8'))
    : undefined
  const given = process.env.METEGATE_TOKEN?.trim()
  const token = (profile === undefined || shared || ofSandbox) && (given || ofSandbox?.token)
  if (token) return { token, url: ofSandbox?.url }
  if (profile === undefined)
    throw new Error('Put the token of a grant in METEGATE_TOKEN, or give --profile to have one issued.')
  const { ensureGateway } = await import('../run/on-demand.js')
  const { RunGrant } = await import('../run/grant.js')
  const { gatewayUrl } = await import('../run/environment.js')
  const found = await ensureGateway(command)
  const url = gatewayUrl(found.gateway, found.admin.url).origin
  if (shared) {
    const { joinHostGrant } = await import('../run/host-grant.js')
    const grant = await joinHostGrant(found, { profile, agent, task })
    return { token: grant.token, url, end: () => grant.leave() }
  }
  const grant = await RunGrant.issue(found, { profile, agent, task })
  return { token: grant.token, url, end: () => grant.finish('The MCP host has closed.', command) }
}
