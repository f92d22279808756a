import type { Command } from 'commander'
import { withLedger } from '../connect/ledger-source.js'
import { show } from '../terminal/output.js'
import { entriesIn } from './ledger.js'

export function addSuggest(program: Command): void {
  program
    .command('suggest <grant>')
    .description('print the smallest profile that would have served a grant, refusals included')
    .option('--name <name>', "the new profile's name", 'suggested')
    .action(async (grant: string, { name }: { name: string }, command: Command) => {
      const { ObservedNeeds } = await import('../suggest/needs.js')
      const { profileFor } = await import('../suggest/profile.js')
      const needs = await withLedger(command, async (ledger) => {
        const [issue] = (await ledger.page({ grant, event: 'issue' })).entries
        if (issue?.terms === undefined) throw new Error(`The ledger has no grant ${grant}.`)
        const found = new ObservedNeeds(issue, issue.terms)
        for await (const entry of entriesIn(ledger, issue.root === undefined ? { root: grant } : { grant }))
          found.add(entry)
        return found
      })
      const document = profileFor(name, needs)
      show(command, document.toJSON(), () => document.toString({ lineWidth: 0 }).trimEnd().split('\n'))
    })
}
