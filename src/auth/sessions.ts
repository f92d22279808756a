import { digestOf, newSecret } from '../gate/tokens.js'
import { isoDateOf } from '../grants/dates.js'
import { Refusal } from '../grants/refusal.js'
import { type Store, Table } from '../store/store.js'
import type { User, Users } from './users.js'

const LINK_TTL_MS = 10 * 60_000
const SESSION_TTL_MS = 12 * 3_600_000

/** It stands for a user's own token, by that token's hash, so it ends when the user is removed. */
interface SessionRow {
  login: string
  expires_at: number
}

/** By the hash of the secret. */
const DEPUTIES = new Table<SessionRow>('session')

export interface SessionToken {
  token: string
  expires_at: string
}

export function isLink(token: string): boolean {
  return token.startsWith('mgl_')
}

export function isSession(token: string): boolean {
  return token.startsWith('mgs_')
}

/** How a browser acts for a user without keeping their token: a link, good once, opens a session. */
export class AdminSessions {
  constructor(
    private readonly store: Store,
    private readonly users: Users,
  ) {}

  /** The user behind a link, a session or a user's own token. */
  async identify(token: string): Promise<User | undefined> {
    if (!isLink(token) && !isSession(token)) return this.users.identify(token)
    const key = DEPUTIES.key(digestOf(token))
    const deputy = await this.store.view([key], (rows) => rows.get(key))
    return deputy !== undefined && deputy.expires_at > this.store.now() ? this.users.byLogin(deputy.login) : undefined
  }

  link(token: string): Promise<SessionToken | Refusal> {
    return this.deputise(token, newSecret('mgl'), LINK_TTL_MS)
  }

  /** For a user's own token, or for a link, which this uses up. */
  open(token: string): Promise<SessionToken | Refusal> {
    return this.deputise(token, newSecret('mgs'), SESSION_TTL_MS)
  }

  async end(token: string): Promise<void> {
    const key = DEPUTIES.key(digestOf(token))
    await this.store.transact([key], (tx) => tx.delete(key), { allowOnLowDisk: true })
  }

  private async deputise(given: string, token: string, ttlMs: number): Promise<SessionToken | Refusal> {
    if (isSession(given)) return new Refusal('forbidden', "A session cannot prolong itself. Use the user's own token.")
    const [from, to] = [DEPUTIES.key(digestOf(given)), DEPUTIES.key(digestOf(token))]
    return this.store.transact(
      [from, to],
      (tx) => {
        const login = isLink(given) ? tx.get(from)?.login : digestOf(given)
        if (login === undefined) return new Refusal('no_grant', 'This link has been used.')
        if (isLink(given)) tx.delete(from)
        const expires_at = tx.now + ttlMs
        tx.put(to, { login, expires_at }, expires_at)
        return { token, expires_at: isoDateOf(expires_at, tx.corrections) }
      },
      // On a full disk, someone must still be able to sign in and revoke.
      { allowOnLowDisk: true },
    )
  }
}
