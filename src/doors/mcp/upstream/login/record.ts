import type { Services } from '../../../../gate/services.js'
import type { AddressPolicy } from '../../../../http/client/address.js'
import type { BearerChallenge } from './challenge.js'
import type { OAuthClient, TokenReply } from './client.js'

/** A token is replaced after this share of its lifetime, so that it does not expire on its way to the server. */
const RENEW_AT_FRACTION = 0.9
/** Tokens that have been replaced may still be good, so this many are still redacted: those of eight refreshes. */
const MAX_EARLIER_TOKENS = 16

/** Where tokens come from, and what they are for. */
export interface TokenSource {
  /** The server's `url` at the time of the login. A token is never sent to another. */
  url: string
  resource: string
  issuer: string
  token_endpoint: string
  revocation_endpoint?: string
  address_policy: AddressPolicy
  client: OAuthClient
}

/** An authorization request that waits for a person. */
export interface PendingLogin {
  source: TokenSource
  scope: string[]
  redirect_uri: string
  state: string
  code_verifier: string
  /** Whether the issuer has promised to name itself in its answer (RFC 9207). */
  expects_iss: boolean
  expires_at: number
}

export interface LoginTokens {
  access_token: string
  refresh_token?: string
  /** These two are unset if the issuer states no lifetime. The token is then used until the server rejects it. */
  renew_at?: number
  expires_at?: number
}

export interface ActiveLogin {
  /** Differs for each login, and stays the same through its refreshes. */
  id: string
  by: string
  source: TokenSource
  scope: string[]
  tokens: LoginTokens
  /** Set once the issuer has refused the refresh token. */
  lapsed?: true
  /** No node may begin a refresh before this time: one is under way, or if `failed`, one has just failed. */
  hold?: { until: number; failed?: true }
}

/** All that is stored about the login to one server. */
export interface StoredLogin {
  active?: ActiveLogin
  pending?: PendingLogin
  /** The latest challenge that the login could not meet. The next login asks for its scope. */
  challenge?: BearerChallenge
  earlier_tokens?: string[]
}

export type LoginServices = Pick<Services, 'store' | 'keyring' | 'redactor' | 'notifier' | 'httpClient' | 'log'>

/** One server's login, as the keyring keeps it sealed for all nodes. Reading it teaches its tokens to the redactor. */
export class LoginRecord {
  private readonly name: string
  private loaded: { text: string | undefined; login: StoredLogin } = { text: undefined, login: {} }

  constructor(
    server: string,
    private readonly services: LoginServices,
  ) {
    this.name = `login:${server}`
  }

  /** This reads only memory unless the record has changed. Do not change the value. */
  async read(): Promise<StoredLogin> {
    const text = await this.services.keyring.peek(this.name)
    if (text !== this.loaded.text) {
      this.loaded = { text, login: parse(text) }
      this.services.redactor.setAccessTokens(secretsOf(this.loaded.login), this.name)
    }
    return this.loaded.login
  }

  /** Changes the record in place, in one step, so that no other node's change is lost. */
  async update<R>(change: (login: StoredLogin, now: number) => R): Promise<R> {
    const results: R[] = []
    await this.services.keyring.update(this.name, (text) => {
      const login = parse(text)
      results[0] = change(login, this.services.store.now())
      return JSON.stringify(login)
    })
    await this.read()
    // The step has run, or else the update would have thrown.
    return results[0] as R
  }

  watch(changed: () => void): void {
    this.services.keyring.watch(this.name, changed)
  }
}

/** `previous` is kept if the issuer sends no new refresh token. */
export function tokensFrom(reply: TokenReply, requestedAt: number, previous?: string): LoginTokens {
  const { access_token, refresh_token = previous, expires_in } = reply
  if (expires_in === undefined) return { access_token, refresh_token }
  const lifeMs = expires_in * 1000
  const [renew_at, expires_at] = [requestedAt + lifeMs * RENEW_AT_FRACTION, requestedAt + lifeMs]
  return { access_token, refresh_token, renew_at, expires_at }
}

/** Call this before the login's tokens are replaced or dropped. */
export function retireTokens(login: StoredLogin): void {
  const tokens = new Set([...(login.earlier_tokens ?? []), ...currentTokens(login)])
  login.earlier_tokens = [...tokens].slice(-MAX_EARLIER_TOKENS)
}

function currentTokens({ active }: StoredLogin): string[] {
  return [active?.tokens.refresh_token, active?.tokens.access_token].filter((token) => token !== undefined)
}

function secretsOf(login: StoredLogin): string[] {
  const clientSecrets = [login.active, login.pending].flatMap((each) => each?.source.client.secret ?? [])
  return [...(login.earlier_tokens ?? []), ...currentTokens(login), ...clientSecrets]
}

/** The keyring has authenticated the text, so it is what `update` wrote. */
function parse(text = '{}'): StoredLogin {
  return JSON.parse(text)
}
