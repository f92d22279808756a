import { hash } from 'node:crypto'
import type { Grant } from '../grants/grant.js'
import type { Entry } from './entry.js'

/** The hash that terms are stored under. `json` is their text. */
export function termsHash(json: string): string {
  return hash('sha256', json, 'base64url')
}

/**
 * Pins who holds a grant and what it allows, in the entry that issues or changes it. Changes may be in different
 * chains, so `revision` says which is the last. This is part of the stored format.
 */
export function fingerprintOf(grant: Grant): Pick<Entry, 'revision' | 'fingerprint'> {
  const { id, profile, agent, task, purpose, workload, subject, site, ancestors, transient, revision } = grant
  const holder = [id, profile, agent, task, purpose, workload, subject, site, ancestors]
  const allowed = [grant.terms, grant.limits, grant.only, grant.issued_at, grant.ends_at, transient, revision]
  return { revision, fingerprint: hash('sha256', JSON.stringify([holder, allowed]), 'base64url').slice(0, 22) }
}
