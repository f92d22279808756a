/** The roles of the admin port's users. The console bundles this file, so it must import nothing from Node. */
export const ROLES = ['operator', 'issuer', 'approver', 'auditor'] as const
