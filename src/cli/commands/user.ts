import type { Command } from 'commander'
import type { User } from '../../auth/users.js'
import { callAdmin } from '../connect/admin-client.js'
import { show, table } from '../terminal/output.js'
import { collectValues } from '../terms.js'

export function addUser(program: Command): void {
  const user = program.command('user').description('manage who may use the admin port')
  const pathOf = (name: string): string => `/v1/users/${encodeURIComponent(name)}`

  user
    .command('add <name>')
    .description('add a user and print their token')
    .requiredOption('--role <role>', 'operator, issuer, approver or auditor; repeat it for more', collectValues)
    .option('--group <group>', 'a group that quorums can name; repeat it for more', collectValues)
    .option('--profiles <pattern>', "limit the roles to the profiles that match, such as 'team-a-*'", collectValues)
    .option('--key <file>', 'an Ed25519 public key; the user must then sign each decision')
    .action(async (name: string, { role, group, profiles, key }, command: Command) => {
      const { readText } = await import('../../config/source.js')
      const fields = {
        name,
        roles: split(role),
        groups: group && split(group),
        profiles: profiles && split(profiles),
        key: key && readText(key),
      }
      const added = await callAdmin<User & { token: string }>(command, 'POST', '/v1/users', fields)
      show(command, added, ({ token }) => [
        `Added ${name}. Their token is shown only now:`,
        `METEGATE_USER_TOKEN=${token}`,
      ])
    })

  user
    .command('list')
    .description('list users')
    .action(async (_, command: Command) => {
      const users = await callAdmin<User[]>(command, 'GET', '/v1/users')
      const rows = users.map((one) => [
        one.name,
        one.roles.join(', '),
        one.groups.join(', '),
        one.profiles?.join(', ') ?? 'all',
        one.key && 'yes',
      ])
      show(command, users, () => table([['NAME', 'ROLES', 'GROUPS', 'PROFILES', 'SIGNS'], ...rows]))
    })

  user
    .command('rotate <name>')
    .description("replace a user's token, or that of `operator`; the old one stops working at once")
    .action(async (name: string, _, command: Command) => {
      const rotated = await callAdmin<{ token: string }>(command, 'POST', `${pathOf(name)}/rotate`)
      show(command, rotated, ({ token }) => [`${name} has a new token:`, `METEGATE_USER_TOKEN=${token}`])
    })

  user
    .command('remove <name>')
    .description('remove a user; their token stops working at once')
    .action(async (name: string, _, command: Command) => {
      show(command, await callAdmin(command, 'DELETE', pathOf(name)), () => [`Removed ${name}.`])
    })
}

/** `--role a,b` is `--role a --role b`. */
function split(values: string[]): string[] {
  return values.flatMap((value) => value.split(',')).map((item) => item.trim())
}
