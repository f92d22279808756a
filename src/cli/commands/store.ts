import { resolve } from 'node:path'
import type { Command } from 'commander'
import { locationOf } from '../connect/ledger-source.js'
import { show } from '../terminal/output.js'
import { withLocalProgress } from '../terminal/progress.js'
import { verificationLines } from './ledger.js'

export function addStore(program: Command): void {
  program
    .command('backup')
    .description('copy the SQLite store, also while the gateway runs; to restore, use the copy as `state`')
    .argument('<directory>', 'a new directory')
    .action(async (directory: string, _, command: Command) => {
      const { backUp } = await import('../../store/admin/backup.js')
      const location = await locationOf(command)
      const backup = await withLocalProgress('Backing up; entries checked', (progress) =>
        backUp(location, resolve(directory), progress),
      )
      show(command, backup, ({ holds_secret, verification }) => [
        `Backed up to ${backup.directory}.`,
        holds_secret ? 'It holds the secret: keep it private.' : "It is of no use without the config's `secret`.",
        ...verificationLines(verification),
      ])
      if (!backup.verification.ok) process.exitCode = 1
    })

  program
    .command('store')
    .description('look after the store')
    .command('move')
    .description("move a stopped gateway's SQLite store into the PostgreSQL database that the config names")
    .action(async (_, command: Command) => {
      const { moveStore } = await import('../../store/admin/move.js')
      const location = await locationOf(command)
      const move = await withLocalProgress('Moving; entries checked', (progress) => moveStore(location, progress))
      show(command, move, ({ kept, verification }) => [
        `The store is in PostgreSQL now. The SQLite file is kept as ${kept}.`,
        ...verificationLines(verification),
      ])
    })
}
