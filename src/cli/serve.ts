import type { Command } from 'commander'
import { globals } from './output.js'

export function addServe(program: Command): void {
  program
    .command('serve')
    .description('run the gateway')
    .action(async (_, command: Command) => {
      // A reader of the ledger stream that goes away must not end the gateway. The stream reports it, and waits.
      process.stdout.removeAllListeners('error').on('error', () => undefined)
      const stop = new Promise((resolve) => process.on('SIGTERM', resolve).on('SIGINT', resolve))
      const [{ loadConfig }, { serve }] = await Promise.all([import('../config/load.js'), import('../serve.js')])
      const gateway = await serve(loadConfig(globals(command).config))
      await stop
      await gateway.close()
      process.exit(0)
    })
}
