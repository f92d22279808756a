import { z } from 'zod'
import { digestOf, newSecret } from '../gate/tokens.js'
import { isoDateOf } from '../grants/dates.js'
import { Refusal } from '../grants/refusal.js'
import type { Store, Tx } from '../store/store.js'
import { Table } from '../store/table.js'
import type { People } from './people.js'
import type { User, Users } from './users.js'

/** A sign-in link is printed in a terminal, so it lasts only long enough to be opened. */
const LINK_TTL_MS = 10 * 60_000
/** A session lasts for a long working day. */
const SESSION_TTL_MS = 12 * 3_600_000

/** A stored link or session. It stops working when the user is removed or their token is rotated. */
interface SessionRow {
  /** The hash of the user's own token, or a person's login. `login` is the stored name. */
  login: string
  expires_at: number
}

/** Links and sessions, by the hash of their token. */
const SESSIONS = new Table<SessionRow>('session')

export const sessionTokenSchema = z.object({ token: z.string(), expires_at: z.string() })
export type SessionToken = z.output<typeof sessionTokenSchema>

export function isLink(token: string): boolean {
  return token.startsWith('mgl_')
}

export function isSession(token: string): boolean {
  return token.startsWith('mgs_')
}

/** Lets a browser act for a user without keeping their token. A link, which works once, opens a session. */
export class AdminSessions {
  constructor(
    private readonly store: Store,
    private readonly users: Users,
    private readonly people: People,
  ) {}

  /** Finds the user behind a link, a session or a user's own token. */
  async identify(token: string): Promise<User | undefined> {
    if (!isLink(token) && !isSession(token)) return this.users.byLogin(digestOf(token))
    const key = SESSIONS.key(digestOf(token))
    const session = await this.store.view([key], (rows) => rows.get(key))
    if (session === undefined || session.expires_at <= this.store.now()) return undefined
    const person = await this.people.byLogin(session.login)
    // Someone who must sign their decisions does not get round that by signing in at the provider.
    return person ? { ...person, key: await this.users.keyOf(person) } : this.users.byLogin(session.login)
  }

  /** Opens a session for a person whom the identity provider has just vouched for. */
  async openForPerson(user: User): Promise<SessionToken> {
    const login = await this.people.signIn(user, SESSION_TTL_MS)
    const token = newSecret('mgs')
    const step = (tx: Tx): SessionToken => saveSession(tx, token, login, SESSION_TTL_MS)
    return this.store.transact([SESSIONS.key(digestOf(token))], step, { allowOnLowDisk: true })
  }

  /** Makes a sign-in link's token for the user who has this token. */
  link(token: string): Promise<SessionToken | Refusal> {
    return this.derive(token, newSecret('mgl'), LINK_TTL_MS)
  }

  /** Opens a session for a user's own token, or for a link, which this uses up. */
  open(token: string): Promise<SessionToken | Refusal> {
    return this.derive(token, newSecret('mgs'), SESSION_TTL_MS)
  }

  async end(token: string): Promise<void> {
    const key = SESSIONS.key(digestOf(token))
    await this.store.transact([key], (tx) => tx.delete(key), { allowOnLowDisk: true })
  }

  /** Stores `token` as a link or session of the user behind `given`. */
  private async derive(given: string, token: string, ttlMs: number): Promise<SessionToken | Refusal> {
    if (isSession(given)) return new Refusal('forbidden', "A session cannot prolong itself. Use the user's own token.")
    const givenKey = SESSIONS.key(digestOf(given))
    const newKey = SESSIONS.key(digestOf(token))
    return this.store.transact(
      [givenKey, newKey],
      (tx) => {
        const login = isLink(given) ? tx.get(givenKey)?.login : digestOf(given)
        if (login === undefined) return new Refusal('no_grant', 'This link has been used.')
        if (isLink(given)) tx.delete(givenKey)
        return saveSession(tx, token, login, ttlMs)
      },
      // On a full disk, someone must still be able to sign in and revoke.
      { allowOnLowDisk: true },
    )
  }
}

function saveSession(tx: Tx, token: string, login: string, ttlMs: number): SessionToken {
  const expires_at = tx.now + ttlMs
  tx.put(SESSIONS.key(digestOf(token)), { login, expires_at }, expires_at)
  return { token, expires_at: isoDateOf(expires_at, tx.corrections) }
}
