// The fields that describe a grant. A refusal carries them in its budget, so this file imports nothing that refuses.

/** The task of a grant that a command issued without `--task`. */
export const UNNAMED_TASK = 'task'

/** Who holds a grant, and for which task. A contract is a grant that the site door issued. */
export interface Holder {
  agent: string
  task: string
  /** A contract's verified workload. Its `in_flight` limit counts across all of the workload's contracts. */
  workload?: string
  /** The subject whose pool a contract draws on. */
  subject?: string
  /** The site at which a contract is valid. */
  site?: string
}

/** The fields that say whose a grant is and what it is for. They never change. */
export interface GrantIdentity extends Holder {
  id: string
  profile: string
  purpose?: string
}

export function identityOf(grant: GrantIdentity): GrantIdentity {
  const { id, profile, agent, task, purpose, workload, subject, site } = grant
  return { id, profile, agent, task, purpose, workload, subject, site }
}

/** The fields that every view of a grant in the API starts with. */
export interface GrantHeader extends GrantIdentity {
  status: 'active' | 'expired' | 'revoked'
  parent?: string
  issued_at: string
  expires_at: string
}
