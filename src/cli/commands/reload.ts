import type { Command } from 'commander'
import type { Reloaded } from '../../api/admin/gateway.js'
import { AdminClient, sourceOf } from '../connect/admin-client.js'
import { globals, show, tell } from '../terminal/output.js'
import { ask, isInteractive } from '../terminal/prompt.js'

export function addReload(program: Command): void {
  program
    .command('reload')
    .description('put the config file in force, whole or not at all')
    .option('--accept <code>', 'accept a change made during a run; the code is printed with the difference')
    .action(async ({ accept }: { accept?: string }, command: Command) => {
      const accepted = !process.env.METEGATE_ADMIN_URL && (await review(command, accept))
      const admin = await (accepted ? AdminClient.find(command) : AdminClient.require(command))
      if (admin === undefined) return show(command, { accepted }, () => ['Accepted. The next gateway will load it.'])
      show(command, await admin.call<Reloaded>('POST', '/v1/reload'), ({ changed }) => [
        changed
          ? 'Reloaded. Live grants keep the terms that they were issued with.'
          : 'Reloaded; the file is the same.',
      ])
    })
}

/** Whether there was a change to accept. Throws if it is not accepted. */
async function review(command: Command, given: string | undefined): Promise<boolean> {
  const { acceptChange, textBeforeChange } = await import('../../config/review.js')
  const { config: file } = globals(command)
  const source = await sourceOf(command)
  const before = textBeforeChange(source)
  if (before === undefined) return false
  // The code stands for the text that was shown, so a later edit cannot ride on the acceptance.
  const code = source.hash.slice(0, 16)
  if (given !== code) {
    const { structuredPatch } = await import('diff')
    const { hunks } = structuredPatch(file, file, before, source.text)
    const lines = hunks.flatMap((hunk) => [`@@ line ${hunk.newStart}`, ...hunk.lines])
    tell([`${file} changed while an agent was running:`, '', ...lines.map((line) => line.replace(/\r$/, '')), ''])
    if (!isInteractive()) throw new Error(`If you want this change, run \`metegate reload --accept ${code}\`.`)
    if (!/^y(es)?$/i.test(await ask('Accept this change? [y/N] '))) throw new Error('Not accepted; nothing was loaded.')
  }
  acceptChange(source)
  return true
}
