import type { Command } from 'commander'
import type { RunOptions } from '../run/run.js'
import { collectValues, withTerms } from '../terms.js'

export function addRun(program: Command): void {
  const run = program
    .command('run')
    .description('run a command under a grant, confined to the gateway')
    .usage('[options] -- <command...>')
    .argument('<command...>', 'the agent and its arguments')
    .option('-p, --profile <name>', 'the profile, if the config has more than one')
  withTerms(run)
    .option(
      '--write <path>',
      'let it write here as well as in the working directory; repeat it for more',
      collectValues,
    )
    .option('--read <path>', 'let it read something that would be hidden; repeat it for more', collectValues)
    .option('--env <name>', 'pass on a variable that looks like a secret; repeat it for more', collectValues)
    .option('--unix-sockets', 'let it use Unix sockets; those that the host has when it starts stay hidden')
    .option('--unconfined', 'only set the variables: nothing stops the agent from going round the gateway')
    .action(async (argv: string[], options: RunOptions, command: Command) => {
      const { runAgent } = await import('../run/run.js')
      process.exitCode = await runAgent(argv, options, command)
    })
}
