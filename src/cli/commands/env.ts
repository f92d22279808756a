import { resolve } from 'node:path'
import { type Command, Option } from 'commander'
import type { GatewayDescription } from '../../api/admin/gateway.js'
import type { IssuedGrant } from '../../gate/lifecycle/issue.js'
import { AdminClient, sourceOf } from '../connect/admin-client.js'
import { show } from '../terminal/output.js'
import { chooseProfile, type TermOptions, termFields, withTerms } from '../terms.js'

interface EnvOptions extends TermOptions {
  gateway?: string
  files?: string
  filesAt?: string
  format: 'shell' | 'docker'
}

export function addEnv(program: Command): void {
  const env = program
    .command('env')
    .description('issue a grant and print the variables for an agent in a sandbox of your own')
    .option('-p, --profile <name>', 'the profile, if the config has more than one')
  withTerms(env)
    .option('--gateway <url>', 'the address at which the sandbox reaches the gateway port')
    .option('--files <dir>', 'where to write the CA certificate and the other files that the variables name')
    .option('--files-at <dir>', 'where the sandbox sees that directory')
    .addOption(
      new Option('--format <format>', 'for eval, or for --env-file').choices(['shell', 'docker']).default('shell'),
    )
    .action(async (options: EnvOptions, command: Command) => {
      const { agentVariables, gatewayUrl } = await import('../run/environment.js')
      const { writeAgentFiles } = await import('../../sandbox/client-settings.js')
      const admin = await AdminClient.require(command)
      const gateway = await admin.call<GatewayDescription>('GET', '/v1/gateway')
      if (gateway.on_demand) {
        throw new Error('The gateway was started for a run, and would stop under this agent. Start `metegate serve`.')
      }
      const url = gatewayUrl(gateway, admin.url, options.gateway)
      const trusted = url.protocol === 'https:' ? await gatewayCertificates(command) : []
      const files = writeAgentFiles(gateway.ca, options.files && resolve(options.files), trusted)
      const fields = await termFields(chooseProfile(options.profile, gateway.profiles), options)
      const grant = await admin.call<IssuedGrant>('POST', '/v1/grants', fields)
      const variables = agentVariables({
        url,
        grant,
        apis: gateway.apis,
        models: gateway.models,
        files: options.filesAt ?? files,
      })
      show(command, variables, () =>
        Object.entries(variables).map(([name, value]) =>
          options.format === 'docker' ? `${name}=${value}` : `export ${name}=${shellQuote(value)}`,
        ),
      )
    })
}

/** Quotes a value as one word for a POSIX shell. */
function shellQuote(value: string): string {
  return /^[\w@%+=:,./-]+$/.test(value) ? value : `'${value.replaceAll("'", "'\\''")}'`
}

/** The variables replace an agent's trusted roots, so they must include the certificates of the gateway port too. */
async function gatewayCertificates(command: Command): Promise<string[]> {
  const { gatewayCertificate, namedPaths } = await import('../../sandbox/named-paths.js')
  const own = process.env.METEGATE_ADMIN_URL ? undefined : gatewayCertificate(namedPaths(await sourceOf(command)))
  return [own, process.env.NODE_EXTRA_CA_CERTS].flatMap((file) => file || [])
}
