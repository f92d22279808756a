import { type Command, InvalidArgumentError } from 'commander'
import type { LoginStatus } from '../../doors/mcp/upstream/login/logins.js'
import { show, table } from '../terminal/output.js'
import { collectValues } from '../terms.js'

export function addLogin(program: Command): void {
  program
    .command('login [server]')
    .description('sign the gateway in to a hosted MCP server; without a name, list its logins')
    .option('--scope <scope>', 'ask for this scope too; repeat it for more', collectValues)
    .option('--port <port>', 'wait for the browser on this port of 127.0.0.1 (default: any free one)', readPort)
    .action(async (server: string | undefined, options: { scope?: string[]; port?: number }, command: Command) => {
      if (server === undefined)
        return show(command, await callGateway<LoginStatus[]>(command, 'GET', '/v1/logins'), statusTable)
      const { signedInLine, signIn } = await import('../login/sign-in.js')
      const scope = options.scope?.flatMap((value) => value.split(/[\s,]+/))
      const status = await signIn(
        server,
        {
          begin: (redirect_uri) => callGateway(command, 'POST', pathOf(server), { redirect_uri, scope }),
          finish: (url) => callGateway(command, 'POST', `${pathOf(server)}/callback`, { url }),
        },
        options.port,
      )
      show(command, status, () => [signedInLine(status)])
      // An open pipe on standard input would keep the process alive.
      process.stdin.destroy()
    })

  program
    .command('logout <server>')
    .description("forget the gateway's login to a hosted MCP server, and have its tokens revoked")
    .action(async (server: string, _, command: Command) => {
      const result = await callGateway<{ revoked: boolean }>(command, 'DELETE', pathOf(server))
      show(command, result, ({ revoked }) => [
        `The gateway is signed out of ${server}.`,
        ...(revoked ? [] : ["Its provider did not revoke the tokens. Remove Metegate's access in your account there."]),
      ])
    })
}

/** The gateway is found anew for each call, since one that was started on demand stops while a person signs in. */
async function callGateway<Reply>(command: Command, method: string, path: string, fields = {}): Promise<Reply> {
  const { ensureGateway } = await import('../run/on-demand.js')
  return (await ensureGateway(command)).admin.call(method, path, fields)
}

function pathOf(server: string): string {
  return `/v1/logins/${encodeURIComponent(server)}`
}

function statusTable(logins: LoginStatus[]): string[] {
  if (logins.length === 0) return ['No server under `tools` can have a login, which is for one with a `url`.']
  const rows = logins.map((one) => [one.server, one.status, one.by, one.scope.join(' '), one.wanted_scope.join(' ')])
  return table([['SERVER', 'LOGIN', 'BY', 'SCOPE', 'ALSO WANTED'], ...rows])
}

function readPort(text: string): number {
  if (/^\d{1,5}$/.test(text) && Number(text) < 65_536) return Number(text)
  throw new InvalidArgumentError('A port is a number up to 65535.')
}
