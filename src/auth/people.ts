import { randomBytes } from 'node:crypto'
import type { Services } from '../gate/services.js'
import { digestOf } from '../gate/tokens.js'
import type { Rows } from '../store/store.js'
import { Table } from '../store/table.js'
import type { User } from './users.js'

/** A person as the provider last described them. */
interface PersonRow {
  user: User
  /** What the person's sessions point at. It changes when they are removed, which ends those sessions for good. */
  login: string
  /** A digest of the settings that gave the roles. Once those have changed, the person must sign in again. */
  settings: string
  expires_at: number
}

/** People by their name in lower case. */
const PEOPLE = new Table<PersonRow>('person')
/** A person's login is `oidc RANDOM NAME`. That of a user with a token is a hash, which has no spaces. */
const LOGIN = /^oidc \S+ (.*)$/s

/** The people who are signed in through the identity provider. They have no token, and no row once their sessions end. */
export class People {
  private readonly settings: () => string

  constructor(private readonly services: Pick<Services, 'store' | 'config'>) {
    this.settings = services.config.derive(({ admin: { oidc } }) =>
      digestOf(JSON.stringify([oidc?.issuer, oidc?.client_id, oidc?.name_claim, oidc?.roles])),
    )
  }

  /** Records a sign-in, and returns the login for its session. The person's other sessions get the new roles too. */
  signIn(user: User, ttlMs: number): Promise<string> {
    const id = user.name.toLowerCase()
    const key = PEOPLE.key(id)
    const settings = this.settings()
    return this.services.store.transact(
      [key],
      (tx) => {
        const known = this.liveIn(tx, id)
        const isSame = known !== undefined && known.user.person?.subject === user.person?.subject
        const login = isSame ? known.login : `oidc ${randomBytes(16).toString('hex')} ${id}`
        const expires_at = tx.now + ttlMs
        tx.put(key, { user, login, settings, expires_at }, expires_at)
        const { name, roles, groups, profiles, person } = user
        const data = { name, roles, groups, profiles, subject: person?.subject }
        tx.record({ event: 'user', action: 'sign_in', by: name, data })
        return login
      },
      // On a full disk, someone must still be able to sign in and revoke.
      { allowOnLowDisk: true },
    )
  }

  async byLogin(login: string): Promise<User | undefined> {
    const [, id] = LOGIN.exec(login) ?? []
    if (id === undefined) return undefined
    const row = await this.services.store.view([PEOPLE.key(id)], (rows) => this.liveIn(rows, id))
    return row?.login === login ? row.user : undefined
  }

  /** Ends all of a person's sessions. Returns false if they had none. */
  async remove(name: string, by: string): Promise<boolean> {
    const id = name.toLowerCase()
    // A read takes any name, whereas a step on PostgreSQL fails for one that no row could have.
    if ((await this.services.store.view([PEOPLE.key(id)], (rows) => rows.get(PEOPLE.key(id)))) === undefined)
      return false
    return this.services.store.transact(
      [PEOPLE.key(id)],
      (tx) => {
        const row = tx.get(PEOPLE.key(id))
        if (row === undefined) return false
        tx.delete(PEOPLE.key(id))
        tx.record({ event: 'user', action: 'sign_out', by, data: { name: row.user.name } })
        return true
      },
      { allowOnLowDisk: true },
    )
  }

  async list(): Promise<User[]> {
    const { store } = this.services
    const users: User[] = []
    for await (const [, row] of store.reader.rows(PEOPLE)) if (this.isLive(row, store.now())) users.push(row.user)
    return users
  }

  private liveIn(rows: Rows, id: string): PersonRow | undefined {
    const row = rows.get(PEOPLE.key(id))
    return row !== undefined && this.isLive(row, rows.now) ? row : undefined
  }

  private isLive({ settings, expires_at }: PersonRow, now: number): boolean {
    return settings === this.settings() && expires_at > now
  }
}
