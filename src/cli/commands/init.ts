import { type Command, Option } from 'commander'
import type { InitOptions } from '../init/init.js'
import { collectValues } from '../terms.js'

export function addInit(program: Command): void {
  program
    .command('init')
    .description("write a config, with the MCP servers of your agent's host in it")
    .addOption(new Option('--preset <name>', 'what the agent is for').choices(['research', 'coding', 'site']))
    .option('--from <file>', "import this host's file instead of looking for one; repeat it for more", collectValues)
    .option('--no-import', 'import no MCP servers')
    .option('--no-start', 'do not start the servers to list their tools')
    .option('-y, --yes', 'accept the classes that the servers claim for their tools')
    .option('--force', 'replace a config that exists, keeping it as FILE.old')
    .action(async (options: InitOptions, command: Command) => (await import('../init/init.js')).init(options, command))

  program
    .command('schema')
    .description("print the config's JSON Schema")
    .action(async () => void process.stdout.write((await import('../../config/json-schema.js')).configJsonSchema()))
}
