import type { ConnectionOptions } from 'node:tls'
import type { Command } from 'commander'
import { UNNAMED_TASK } from '../../grants/identity.js'
import { findRuntimeInfo } from '../../store/admin/runtime-info.js'
import { sourceOf } from '../connect/admin-client.js'
import { globals } from '../terminal/output.js'

interface McpOptions {
  url?: string
  profile?: string
  agent: string
  task: string
}

export function addMcp(program: Command): void {
  program
    .command('mcp [server]')
    .description('speak MCP on standard input and output, under the grant in METEGATE_TOKEN')
    .option('--url <url>', "the gateway's address (default: METEGATE_URL, or else the config's running gateway)")
    .option('--profile <name>', 'issue a grant from this profile instead, starting the gateway if need be')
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
  const { pinnedTo } = await import('../connect/dial.js')
  return pinnedTo(gatewayCertificate(namedPaths(await sourceOf(command))))
}

/** Returns the grant in `METEGATE_TOKEN`, or with `--profile` issues one that ends when this process does. */
async function grantFor(
  { profile, agent, task }: McpOptions,
  command: Command,
): Promise<{ token: string; url?: string; end?(): Promise<unknown> }> {
  if (profile === undefined) {
    const token = process.env.METEGATE_TOKEN?.trim()
    if (!token) throw new Error('Put the token of a grant in METEGATE_TOKEN, or give --profile to have one issued.')
    return { token }
  }
  const { ensureGateway } = await import('../run/on-demand.js')
  const { RunGrant } = await import('../run/grant.js')
  const { gatewayUrl } = await import('../run/environment.js')
  const found = await ensureGateway(command)
  const grant = await RunGrant.issue(found, { profile, agent, task })
  const url = gatewayUrl(found.gateway, found.admin.url).origin
  return { token: grant.token, url, end: () => grant.finish('The MCP host has closed.', command) }
}
