// Turns what an identity provider says of a person into a user. The file does no I/O.
import type { OidcConfig } from '../config/sections/oidc.js'
import { Refusal } from '../grants/refusal.js'
import { compileRule } from '../grants/scope/rule.js'
import { type Assignment, joinAssignments } from './team.js'
import { isNameForUser, type User } from './users.js'

export type Claims = { sub: string } & Record<string, unknown>

/** The user that the rules make of these claims. A rule that fails with an error, as on a missing claim, gives nothing. */
export function userFromClaims({ roles, name_claim }: OidcConfig, given: Claims): User | Refusal {
  // Some providers let people enter any address. Others, such as Entra ID, do not say whether they checked it.
  const { email: _email, ...withoutEmail } = given
  const claims: Claims = String(given.email_verified) === 'false' ? { ...withoutEmail, sub: given.sub } : given
  const claimed = claims[name_claim]
  const name = typeof claimed === 'string' && isNameForUser(claimed) ? claimed : `oidc:${claims.sub}`

  const assignments = roles
    .filter(({ when }) => compileRule(when).test({ claims }) === true)
    .map(({ role, group, profiles }): Assignment => ({ roles: role, groups: group, profiles }))
  if (assignments.length === 0) {
    const names = Object.keys(claims).sort().join(', ')
    const detail = `No rule under admin.oidc.roles gives ${name} a role. The provider sent these claims: ${names}.`
    return new Refusal('forbidden', detail)
  }
  const isLimited = assignments.every(({ profiles }) => profiles !== undefined)
  const profiles = isLimited ? [...new Set(assignments.flatMap(({ profiles = [] }) => profiles))] : undefined
  const person = { subject: claims.sub, aliases: aliasesOf(name, given) }
  return { name, ...joinAssignments(assignments), profiles, assignments, person }
}

/**
 * The names under which the same person may also have a token. The list is generous, and has an address that is not
 * verified too, because a match gives no rights. A wrong one only makes a quorum harder to reach.
 */
function aliasesOf(name: string, { sub, email, preferred_username }: Claims): string[] {
  const names = [name, sub, email, preferred_username].filter((value) => typeof value === 'string')
  return [...new Set(names.flatMap((one) => [one, one.replace(/@[^@]*$/, '')]).map((one) => one.toLowerCase()))]
}
