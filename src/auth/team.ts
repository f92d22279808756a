// Limits a user's roles to some profiles. The console bundles this file, so it must import nothing from Node.
import { globTest, type Test } from '../grants/scope/pattern.js'
import { hasRole, type Role } from './roles.js'

/** Roles and groups that hold for the profiles that match a pattern, or for the whole gateway if there is none. */
export interface Assignment {
  roles: Role[]
  groups: string[]
  profiles?: string[]
}

/** Someone who has one assignment, or several that each have their own limit. */
interface Assignee extends Assignment {
  assignments?: Assignment[]
}

/** The profiles on which a user may act in some role. */
export class Team {
  /** This is false for a user who may act on the whole gateway. */
  readonly isLimited: boolean
  private readonly patterns: Test[]

  /** Joins the limits of the user's assignments that have one of `roles`. With no such assignment, the team is empty. */
  constructor(user: Assignee, roles: readonly Role[]) {
    const inRole = (user.assignments ?? [user]).filter((assignment) => hasRole(assignment, roles))
    this.isLimited = inRole.every(({ profiles }) => profiles !== undefined)
    this.patterns = inRole.flatMap(({ profiles = [] }) => profiles.map(globTest))
  }

  /** What has no profile belongs to the whole gateway, and so to no limited team. */
  has(profile: string | undefined): boolean {
    return !this.isLimited || (profile !== undefined && this.patterns.some((matches) => matches(profile)))
  }
}

/** The roles and groups that a user has on one profile. A lead of one team is not a lead of another. */
export function rolesOn(user: Assignee, profile: string): Pick<Assignment, 'roles' | 'groups'> {
  const covers = ({ profiles }: Assignment): boolean => profiles?.some((pattern) => globTest(pattern)(profile)) ?? true
  return joinAssignments((user.assignments ?? [user]).filter(covers))
}

export function joinAssignments(assignments: Assignment[]): Pick<Assignment, 'roles' | 'groups'> {
  return {
    roles: [...new Set(assignments.flatMap(({ roles }) => roles))],
    groups: [...new Set(assignments.flatMap(({ groups }) => groups))],
  }
}
