import { createPublicKey, verify } from 'node:crypto'
import type { Voter } from '../grants/approval.js'
import { Refusal } from '../grants/refusal.js'
import { Kind, type Store } from '../store/store.js'
import { digestOf, newSecret } from './tokens.js'

export const ROLES = ['operator', 'issuer', 'approver', 'auditor'] as const
export type Role = (typeof ROLES)[number]

export interface User {
  name: string
  roles: Role[]
  groups: string[]
  /** An Ed25519 public key, as PEM. A user who has one must sign each decision. */
  key?: string
}

/** The user whose token is in the state directory. */
export const OPERATOR: User = { name: 'operator', roles: ['operator'], groups: [] }

const USERS = new Kind<User & { login: string }>('user')
/** The name, by the hash of the token. */
const LOGINS = new Kind<string>('login')

/** The named credentials of the admin port. */
export class Users {
  private readonly operatorLogin: string

  constructor(
    private readonly store: Store,
    operatorToken: string,
  ) {
    this.operatorLogin = digestOf(operatorToken)
  }

  identify(token: string): Promise<User | undefined> {
    return this.byLogin(digestOf(token))
  }

  /** By the hash of their token. */
  async byLogin(login: string): Promise<User | undefined> {
    if (login === this.operatorLogin) return OPERATOR
    const name = await this.store.view([LOGINS.key(login)], (rows) => rows.get(LOGINS.key(login)))
    return name === undefined ? undefined : this.find(name)
  }

  async find(name: string): Promise<User | undefined> {
    if (name === OPERATOR.name) return OPERATOR
    const stored = await this.store.view([USERS.key(name)], (rows) => rows.get(USERS.key(name)))
    return stored && withoutLogin(stored)
  }

  /** Gives the token, which is stored only as a hash. */
  async add(user: User, by: string): Promise<string | Refusal> {
    if (user.key !== undefined && !isEd25519(user.key)) {
      return new Refusal('invalid_request', 'The key must be an Ed25519 public key in PEM.')
    }
    const token = newSecret('mgu')
    const login = digestOf(token)
    return this.store.transact([USERS.key(user.name), LOGINS.key(login)], (tx) => {
      const taken = [OPERATOR.name, 'holder'].includes(user.name) || tx.get(USERS.key(user.name)) !== undefined
      if (taken) return new Refusal('conflict', `The name "${user.name}" is taken.`)
      tx.put(USERS.key(user.name), { ...user, login })
      tx.put(LOGINS.key(login), user.name)
      tx.record({ time: undefined, event: 'user', action: 'add', by, data: { ...user } })
      return token
    })
  }

  async remove(name: string, by: string): Promise<true | Refusal> {
    const key = USERS.key(name)
    const missing = new Refusal('not_found', `There is no user "${name}" that can be removed.`)
    const login = await this.store.view([key], (rows) => rows.get(key)?.login)
    if (login === undefined) return missing
    return this.store.transact(
      [key, LOGINS.key(login)],
      (tx) => {
        if (tx.get(key)?.login !== login) return missing
        tx.delete(key)
        tx.delete(LOGINS.key(login))
        tx.record({ time: undefined, event: 'user', action: 'remove', by, data: { name } })
        return true
      },
      { essential: true },
    )
  }

  async list(): Promise<User[]> {
    const users = [OPERATOR]
    for await (const [, stored] of this.store.reader.rows(USERS)) users.push(withoutLogin(stored))
    return users
  }
}

/** An operator can do whatever another role can, but counts in a group only as a member of it. */
export function hasRole(user: User, roles: readonly Role[]): boolean {
  return user.roles.some((role) => role === 'operator' || roles.includes(role))
}

export function asVoter(user: User): Voter {
  return {
    name: user.name,
    person: hasRole(user, ['approver']),
    issuer: hasRole(user, ['issuer']),
    groups: user.groups,
  }
}

export function signedBy(key: string, statement: string, signature: string): boolean {
  return verify(null, Buffer.from(statement), key, Buffer.from(signature, 'base64'))
}

function withoutLogin({ name, roles, groups, key }: User): User {
  return { name, roles, groups, key }
}

function isEd25519(pem: string): boolean {
  try {
    return pem.includes('PUBLIC KEY') && createPublicKey(pem).asymmetricKeyType === 'ed25519'
  } catch {
    return false
  }
}
