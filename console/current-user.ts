import { createContext } from 'preact'
import { useContext } from 'preact/hooks'
import { hasRole, type Role } from '#metegate/auth/roles'
import type { User } from '#metegate/auth/users'

export const CurrentUser = createContext<User>({ name: '', roles: [], groups: [] })

/**
 * Returns whether the signed-in user has one of `roles` or is an operator. The console uses this only to hide what
 * would be refused. The admin API enforces the roles.
 */
export function useHasRole(...roles: Role[]): boolean {
  return hasRole(useContext(CurrentUser), roles)
}
