// The roles of the admin port's users. The console bundles this file, so it must import nothing from Node.
import type { ROLES } from '../config/roles.js'

export type Role = (typeof ROLES)[number]

/** An operator can do whatever another role can, but counts in a group only as a member of it. */
export function hasRole(user: { roles: Role[] }, roles: readonly Role[]): boolean {
  return user.roles.some((role) => role === 'operator' || roles.includes(role))
}
