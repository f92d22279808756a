import type { Command } from 'commander'
import { globals, show } from './output.js'

export function addCheck(program: Command): void {
  program
    .command('check')
    .description('check the config')
    .action(async (_, command: Command) => {
      const { loadConfig } = await import('../config/load.js')
      const { config: file } = globals(command)
      const { profiles } = loadConfig(file)
      show(command, { ok: true, profiles: Object.fromEntries(profiles) }, () => [`${file} is valid.`])
    })
}
