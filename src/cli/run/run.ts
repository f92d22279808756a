import { basename } from 'node:path'
import type { Command } from 'commander'
import { globals, tell } from '../output.js'
import type { TermOptions } from '../terms.js'
import { writeAgentFiles } from './agent-files.js'
import { AttendedGrant } from './attended-grant.js'
import { type Confinement, confine, FILES_INSIDE, findBubblewrap } from './confine.js'
import { Launcher } from './launcher.js'
import { gatewayCertificate, namedPaths } from './named-paths.js'
import { ensureGateway } from './on-demand.js'
import { watchForPlants } from './planted.js'
import { KnownSecrets } from './secrets.js'
import { statementLines } from './statement.js'
import { agentVariables, gatewayUrl } from './variables.js'

export interface RunOptions extends TermOptions, Confinement {
  profile?: string
  env?: string[]
  unconfined?: boolean
}

/** Gives the agent's exit code. */
export async function runAgent(argv: string[], options: RunOptions, command: Command): Promise<number> {
  const bubblewrap = options.unconfined ? undefined : findBubblewrap()
  const found = await ensureGateway(command)
  const { admin, gateway, source } = found
  const secrets = new KnownSecrets(source, gateway, options.env)
  if (secrets.suspected.length > 0) {
    tell([`Kept from the agent, as they look like secrets (--env NAME passes one): ${secrets.suspected.join(', ')}`])
  }
  const files = writeAgentFiles(gateway.ca)
  const named = namedPaths(source)
  const sandbox =
    bubblewrap === undefined ? undefined : confine(bubblewrap, { ...options, argv, source, secrets, named, files })

  const launcher = new Launcher(sandbox)
  try {
    const url = await launcher.connect(gatewayUrl(gateway, admin.url), gatewayCertificate(named))
    const agent = options.agent ?? basename(argv[0] ?? '')
    const grant = await AttendedGrant.issue(found, { ...options, agent })
    const inherited = secrets.environment()
    const { NODE_OPTIONS: nodeOptions } = inherited
    const own = agentVariables({ url, grant, apis: gateway.apis, files: sandbox ? FILES_INSIDE : files, nodeOptions })
    const setAside = sandbox && watchForPlants()
    const code = await launcher.run(argv, { ...inherited, ...own })
    setAside?.()
    try {
      const statement = await grant.finish(`Its run ended with exit code ${code}.`, command)
      tell(globals(command).json ? [JSON.stringify({ ...statement, exit_code: code })] : statementLines(statement))
    } catch (error) {
      tell([`Grant ${grant.id} could not be ended. ${error instanceof Error ? error.message : error}`])
    }
    return code
  } finally {
    launcher.close()
  }
}
