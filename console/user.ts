import { createContext } from 'preact'
import { useContext } from 'preact/hooks'
import type { Role, User } from '#metegate/auth/users'

export const Me = createContext<User>({ name: '', roles: [], groups: [] })

/** Only so as not to offer what would be refused: it is the API that enforces roles. */
export function may(user: User, roles: readonly Role[]): boolean {
  return user.roles.some((role) => role === 'operator' || roles.includes(role))
}

export function useMay(...roles: Role[]): boolean {
  return may(useContext(Me), roles)
}
