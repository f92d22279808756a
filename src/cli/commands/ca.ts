import { existsSync } from 'node:fs'
import type { Command } from 'commander'
import { caCertificatePath } from '../../proxy/certificate-file.js'
import { sourceOf } from '../connect/admin-client.js'
import { show } from '../terminal/output.js'

export function addCa(program: Command): void {
  program
    .command('ca')
    .description('print the path of the CA certificate that agents must trust for https')
    .action(async (_, command: Command) => {
      const path = caCertificatePath((await sourceOf(command)).stateDir())
      if (!existsSync(path)) throw new Error('There is no CA yet. `metegate serve` makes it when it first starts.')
      show(command, { path }, () => [path])
    })
}
