import type { Command } from 'commander'
import type { Reloaded } from '../../api/admin/nodes.js'
import { AdminClient, sourceOf } from '../connect/admin-client.js'
import { disagreements, nodeTable } from '../terminal/nodes.js'
import { ask, globals, isInteractive, printNotice, show } from '../terminal/output.js'

export function addReload(program: Command): void {
  program
    .command('reload')
    .description('put the config file in force on every node, whole or not at all')
    .option('--accept <code>', 'accept a change made during a run; the code is printed with the difference')
    .action(async ({ accept }: { accept?: string }, command: Command) => {
      const accepted = !process.env.METEGATE_ADMIN_URL && (await reviewChange(command, accept))
      const admin = await (accepted ? AdminClient.find(command) : AdminClient.require(command))
      if (admin === undefined) return show(command, { accepted }, () => ['Accepted. The next gateway will load it.'])
      const reloaded = await admin.call<Reloaded>('POST', '/v1/reload')
      const { nodes } = reloaded
      const failed = nodes.some(({ policy, problem }) => problem !== undefined || policy !== nodes[0]?.policy)
      show(command, reloaded, () => [
        ...(failed ? [...nodeTable(nodes), ''] : [success(reloaded)]),
        ...disagreements(nodes),
      ])
      if (failed) process.exitCode = 1
    })
}

function success({ changed, nodes }: Reloaded): string {
  const reloaded = nodes.length > 1 ? `Reloaded ${nodes.length} nodes` : 'Reloaded'
  return `${reloaded}${changed ? '. Live grants keep the terms that they were issued with.' : '; the file is the same.'}`
}

/**
 * Has the user accept a change that was made during a run. Returns whether there was one, and throws if it is refused.
 */
async function reviewChange(command: Command, given: string | undefined): Promise<boolean> {
  const { acceptChange, textBeforeChange } = await import('../../config/review.js')
  const { config: file } = globals(command)
  const source = await sourceOf(command)
  const before = textBeforeChange(source)
  if (before === undefined) return false
  // The code is a hash of the text that was shown, so accepting it does not accept a later edit.
  const code = source.hash.slice(0, 16)
  if (given !== code) {
    const { structuredPatch } = await import('diff')
    const { hunks } = structuredPatch(file, file, before, source.text)
    const lines = hunks.flatMap((hunk) => [`@@ line ${hunk.newStart}`, ...hunk.lines])
    printNotice([
      `${file} changed while an agent was running:`,
      '',
      ...lines.map((line) => line.replace(/\r$/, '')),
      '',
    ])
    if (!isInteractive()) throw new Error(`If you want this change, run \`metegate reload --accept ${code}\`.`)
    if (!/^y(es)?$/i.test(await ask('Accept this change? [y/N] '))) throw new Error('Not accepted; nothing was loaded.')
  }
  acceptChange(source)
  return true
}
