import { createPublicKey, verify } from 'node:crypto'
import { z } from 'zod'
import { ROLES } from '../config/roles.js'
import { digestOf, newSecret } from '../gate/tokens.js'
import { isSamePerson, type Voter } from '../grants/attestation/approval.js'
import { Refusal } from '../grants/refusal.js'
import type { Store, Tx } from '../store/store.js'
import { type Key, Table } from '../store/table.js'
import type { OperatorToken } from './operator-token.js'
import { hasRole } from './roles.js'

const assignmentSchema = z.object({
  roles: z.array(z.enum(ROLES)),
  groups: z.array(z.string()),
  profiles: z.array(z.string()).optional().describe('Patterns of the only profiles on which the roles hold'),
})

export const userSchema = z.object({
  name: z.string(),
  ...assignmentSchema.shape,
  assignments: z.array(assignmentSchema).optional().describe('After single sign-on: the roles that each rule gave'),
  person: z
    .object({ subject: z.string(), aliases: z.array(z.string()) })
    .optional()
    .describe("After single sign-on: the provider's `sub`, and the names of users who count as the same person"),
  /** An Ed25519 public key, as PEM. A user who has one must sign each decision. */
  key: z.string().optional(),
})
export type User = z.output<typeof userSchema>

/** The user whose token is in the state directory. */
export const OPERATOR: User = { name: 'operator', roles: ['operator'], groups: [] }

/** A user's name must not look like a grant's id, since the ledger has both under `by`. */
export const USER_NAME = /^(?!g_)[\p{L}\p{N}][\p{L}\p{N}_.@+'-]{0,99}$/u
/** The names that the ledger's `by` uses for others. */
const RESERVED_NAMES = [OPERATOR.name, 'holder']

export function isNameForUser(name: string): boolean {
  return USER_NAME.test(name) && !RESERVED_NAMES.includes(name.toLowerCase())
}

/** A user as stored. `login` is the stored name for the hash of their token. */
type Account = User & { login: string }

const USERS = new Table<Account>('user')
/** Each user's name, by the hash of their token. */
const LOGINS = new Table<string>('login')

/** The users of the admin port, and their tokens. */
export class Users {
  constructor(
    private readonly store: Store,
    private readonly operator: OperatorToken,
  ) {}

  /** Finds a user by their login, which is the hash of their token. */
  async byLogin(login: string): Promise<User | undefined> {
    const [operatorToken, name] = await Promise.all([
      this.operator.current(),
      this.store.view([LOGINS.key(login)], (rows) => rows.get(LOGINS.key(login))),
    ])
    if (login === digestOf(operatorToken)) return OPERATOR
    const account = name === undefined ? undefined : await this.account(name)
    return account?.login === login ? withoutLogin(account) : undefined
  }

  /** Adds a user and resolves to their token, which is stored only as a hash. `by` names who did it, for the ledger. */
  async add(user: User, by: string): Promise<string | Refusal> {
    if (user.key !== undefined && !isEd25519(user.key)) {
      return new Refusal('invalid_request', 'The key must be an Ed25519 public key in PEM.')
    }
    const token = newSecret('mgu')
    const login = digestOf(token)
    return this.store.transact([USERS.key(user.name), LOGINS.key(login)], (tx) => {
      const taken = RESERVED_NAMES.includes(user.name) || tx.get(USERS.key(user.name)) !== undefined
      if (taken) return new Refusal('conflict', `The name "${user.name}" is taken.`)
      tx.put(USERS.key(user.name), { ...user, login })
      tx.put(LOGINS.key(login), user.name)
      recordChange(tx, 'add', user, by)
      return token
    })
  }

  remove(name: string, by: string): Promise<true | Refusal> {
    return this.revokeToken(name, [], (tx) => {
      tx.delete(USERS.key(name))
      recordChange(tx, 'remove', { name }, by)
    })
  }

  /** Gives a new token. The old one stops working, and so do the sessions and links that were made with it. */
  async rotate(name: string, by: string): Promise<string | Refusal> {
    if (name === OPERATOR.name) return this.operator.rotate((tx) => recordChange(tx, 'rotate', { name }, by))
    const token = newSecret('mgu')
    const login = digestOf(token)
    const revoked = await this.revokeToken(name, [LOGINS.key(login)], (tx, user) => {
      tx.put(USERS.key(name), { ...user, login })
      tx.put(LOGINS.key(login), name)
      recordChange(tx, 'rotate', { name }, by)
    })
    return revoked instanceof Refusal ? revoked : token
  }

  async list(): Promise<User[]> {
    const users = [OPERATOR]
    for await (const [, stored] of this.store.reader.rows(USERS)) users.push(withoutLogin(stored))
    return users
  }

  /** The key with which a person must sign, if a user who counts as the same person has one. */
  async keyOf(person: User): Promise<string | undefined> {
    const voter = asVoter(person)
    const mayHaveKey = (json: string): boolean => json.includes('"key":')
    for await (const [, { name, key }] of this.store.reader.rows(USERS, 'forward', undefined, mayHaveKey)) {
      if (key !== undefined && isSamePerson({ name }, voter)) return key
    }
    return undefined
  }

  private async account(name: string): Promise<Account | undefined> {
    return this.store.view([USERS.key(name)], (rows) => rows.get(USERS.key(name)))
  }

  /** Ends a user's token, and runs `then` in the same transaction. `keys` are the further rows that `then` uses. */
  private async revokeToken(name: string, keys: Key[], then: (tx: Tx, user: User) => void): Promise<true | Refusal> {
    const login = (await this.account(name))?.login
    if (login === undefined) return new Refusal('not_found', `There is no user "${name}".`)
    const step = (tx: Tx): true | Refusal => {
      const user = tx.get(USERS.key(name))
      if (user?.login !== login) return new Refusal('conflict', `The user "${name}" has just been changed. Try again.`)
      tx.delete(LOGINS.key(login))
      then(tx, user)
      return true
    }
    return this.store.transact([USERS.key(name), LOGINS.key(login), ...keys], step, { allowOnLowDisk: true })
  }
}

function recordChange(tx: Tx, action: 'add' | 'remove' | 'rotate', user: Partial<User>, by: string): void {
  tx.record({ event: 'user', action, by, data: { ...user } })
}

/** Describes a user as the rules of approvals see them. */
export function asVoter(user: User): Voter {
  return {
    name: user.name,
    person: hasRole(user, ['approver']),
    issuer: hasRole(user, ['issuer']),
    groups: user.groups,
    ...user.person,
  }
}

/** Whether `signature`, in base64, is this Ed25519 key's signature of the statement. */
export function isSignedBy(key: string, statement: string, signature: string): boolean {
  return verify(null, Buffer.from(statement), key, Buffer.from(signature, 'base64'))
}

function withoutLogin({ name, roles, groups, profiles, key }: User): User {
  return { name, roles, groups, profiles, key }
}

function isEd25519(pem: string): boolean {
  try {
    return pem.includes('PUBLIC KEY') && createPublicKey(pem).asymmetricKeyType === 'ed25519'
  } catch {
    // The text is not a key, which the caller reports.
    return false
  }
}
