import type { Command } from 'commander'
import type { SignInLink } from '../../api/admin/sessions.js'
import { AdminClient } from '../connect/admin-client.js'
import { show } from '../terminal/output.js'

export function addConsole(program: Command): void {
  program
    .command('console')
    .description('print a one-time link that signs you in to the web console')
    .action(async (_, command: Command) =>
      show(command, await signInLink(await AdminClient.require(command)), linkLines),
    )
}

export function signInLink(admin: AdminClient): Promise<SignInLink> {
  return admin.call('POST', '/v1/sign-in-links')
}

export function linkLines({ url, user }: SignInLink): string[] {
  return [`This link signs you in as ${user}. It works once, within ten minutes:`, url]
}
