import type { Command } from 'commander'
import type { Rotated } from '../../store/keys/rotation.js'
import { AdminClient } from '../connect/admin-client.js'
import { locationOf } from '../connect/ledger-source.js'
import { show } from '../terminal/output.js'

export function addSecret(program: Command): void {
  program
    .command('secret')
    .description("look after the store's secret")
    .command('rotate')
    .description('replace the secret on every node, with `next_secret` or else a new one; gateways keep running')
    .action(async (_, command: Command) => {
      const admin = await AdminClient.find(command)
      const rotated = await (admin?.call<Rotated>('POST', '/v1/secret/rotate', {}) ?? rotateInStore(command))
      show(command, rotated, ({ nodes, rows, file }) => [
        `The secret is rotated: nodes ${nodes}, rows signed or sealed again ${rows}. The old one is good for nothing new.`,
        file === undefined
          ? 'Put the new one in `secret` and remove `next_secret`, on every node. They need no restart.'
          : `The new one is in ${file}. Keep a copy: the store cannot be opened without it.`,
        'Backups from before now still need the old one.',
      ])
    })
}

/** With no gateway to ask, the command opens the store as one more node. */
async function rotateInStore(command: Command): Promise<Rotated> {
  const { rotateSecret } = await import('../../store/admin/rotate.js')
  return rotateSecret(await locationOf(command))
}
