import { basename } from 'node:path'
import type { Command } from 'commander'
import { bubblewrapCommand, FILES_INSIDE, findBubblewrap } from '../../sandbox/bubblewrap.js'
import { KnownSecrets } from '../../sandbox/known-secrets.js'
import { gatewayCertificate, namedPaths } from '../../sandbox/named-paths.js'
import { type SandboxOptions, SandboxPolicy } from '../../sandbox/policy.js'
import { globals, tell } from '../terminal/output.js'
import type { TermOptions } from '../terms.js'
import { writeAgentFiles } from './agent-files.js'
import { agentVariables, gatewayUrl } from './environment.js'
import { RunGrant } from './grant.js'
import { guardHostFiles } from './host-file-guard.js'
import { Launcher } from './launcher.js'
import { ensureGateway } from './on-demand.js'
import { statementLines } from './statement.js'

export interface RunOptions extends TermOptions, SandboxOptions {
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
  const policy = bubblewrap && new SandboxPolicy({ ...options, argv, source, secrets, named })
  if (policy && policy.notices.length > 0) tell(policy.notices)
  const sandbox = policy ? bubblewrapCommand(bubblewrap, policy, files) : undefined

  const launcher = new Launcher(sandbox)
  try {
    const url = await launcher.connect(gatewayUrl(gateway, admin.url), gatewayCertificate(named))
    const agent = options.agent ?? basename(argv[0] ?? '')
    const grant = await RunGrant.issue(found, { ...options, agent })
    const inherited = secrets.environment()
    const { NODE_OPTIONS: nodeOptions } = inherited
    const own = agentVariables({ url, grant, apis: gateway.apis, files: sandbox ? FILES_INSIDE : files, nodeOptions })
    const setAside = sandbox && guardHostFiles()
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
