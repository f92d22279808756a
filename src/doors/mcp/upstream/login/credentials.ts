import type { ToolServerConfig } from '../../../../config/sections/tools.js'
import { logFault } from '../../../../store/faults.js'
import type { Failure, Rejection, ServerCredentials } from '../transport/transport.js'
import { asksForLogin, type BearerChallenge, readChallenge, scopeUnion } from './challenge.js'
import { type ActiveLogin, LoginRecord, type LoginServices } from './record.js'
import { TokenRefresher } from './refresh.js'

/** If a server rejects even a fresh token, that token is not replaced for this long. It is a round guess. */
const REJECTED_FOR_MS = 30_000
const NOT_REFRESHED: Failure = { failure: 'has an expired login that could not be renewed just now', sent: 'no' }
const NO_STORE: Failure = { failure: "has a login that the gateway's store could not give just now", sent: 'no' }

/** The login that requests to one server carry. It keeps the token fresh, and reports when only a person can help. */
export class ServerLogin implements ServerCredentials {
  readonly record: LoginRecord
  readonly refresher: TokenRefresher
  /** Why the server turned the latest request away, if a login would cure that. It completes "The server ...". */
  problem: string | undefined
  /** The fresh token that the server last rejected. */
  private rejected: { token: string; untilMs: number } | undefined

  constructor(
    private readonly server: string,
    private readonly settings: ToolServerConfig,
    private readonly services: LoginServices,
  ) {
    this.record = new LoginRecord(server, services)
    this.refresher = new TokenRefresher(server, this.record, services)
  }

  /** The stored login, unless it was made for another `url`. */
  async active(): Promise<ActiveLogin | undefined> {
    const { active } = await this.record.read()
    return active?.source.url === this.settings.url ? active : undefined
  }

  onAccepted(): void {
    this.problem = undefined
  }

  token(): Promise<string | undefined | Failure> {
    return this.freshToken().catch((error) => this.storeFailure(error))
  }

  onRejected(rejection: Rejection): Promise<'retry' | Failure | undefined> {
    return this.handleRejection(rejection).catch((error) => this.storeFailure(error))
  }

  private async freshToken(): Promise<string | undefined | Failure> {
    const { store } = this.services
    let active = await this.active()
    if (active !== undefined && store.now() >= (active.tokens.renew_at ?? Infinity)) {
      await this.refresher.replace(active.tokens.access_token)
      active = await this.active()
    }
    if (active === undefined) return undefined
    if (store.now() < (active.tokens.expires_at ?? Infinity)) return active.tokens.access_token
    if (active.hold?.failed) return NOT_REFRESHED
    // Without a refresh token, it is left to the server to say whether the access token has expired.
    return active.lapsed ? this.report('has a login that has lapsed', active) : active.tokens.access_token
  }

  private async handleRejection({ status, header, token, isRetry }: Rejection): Promise<'retry' | Failure | undefined> {
    const challenge = readChallenge(header)
    let active = await this.active()
    if (challenge?.error === 'insufficient_scope') {
      await this.remember(challenge)
      const scopes = challenge.scope.length > 0 ? ` (${challenge.scope.join(' ')})` : ''
      return this.report(`wants more scope than the gateway's login has${scopes}`, active)
    }
    if (status !== 401) return undefined
    if (active === undefined) {
      if (!asksForLogin(this.settings, challenge)) return undefined
      if (challenge !== undefined) await this.remember(challenge)
      return this.report('needs a login', undefined)
    }
    if (token !== undefined && isRetry) this.rejected = { token, untilMs: performance.now() + REJECTED_FOR_MS }
    const { rejected } = this
    if (token !== undefined && (rejected?.token !== token || performance.now() > rejected.untilMs)) {
      await this.refresher.replace(token)
      active = await this.active()
    }
    if (!isRetry && active?.tokens.access_token !== token) return 'retry'
    return active?.hold?.failed ? NOT_REFRESHED : this.report('has a login that has lapsed', active)
  }

  /** Keeps what a challenge asks for, so that the next login asks for it too. */
  private async remember({ scope: asked, resource_metadata }: BearerChallenge): Promise<void> {
    // Auditors see these names, and the server chooses them.
    const scope = asked.filter((name) => this.services.redactor.text(name) === name)
    const { challenge: known } = await this.record.read()
    if (known !== undefined && scopeUnion(known.scope, scope).length === known.scope.length) return
    await this.record.update((login) => {
      login.challenge = { scope: scopeUnion(login.challenge?.scope, scope), resource_metadata }
    })
  }

  /** Tells the operator, once an hour for each problem of each login, and words the problem for a model. */
  private report(problem: string, active: ActiveLogin | undefined): Failure {
    const { server } = this
    const command = `metegate login ${server}`
    this.services.notifier.send({
      type: 'login.required',
      headline: `The MCP server ${server} needs a login. Run \`${command}\`.`,
      facts: { Reason: `The server ${problem}.` },
      data: { server, reason: problem, command },
      dedupeKey: `login ${server} ${active?.id} ${problem.replace(/ \(.*/, '')}`,
    })
    this.problem = `${problem}: ask your user to have the gateway's operator run \`${command}\``
    return { failure: this.problem, sent: 'no', needsLogin: true }
  }

  private storeFailure(error: unknown): Failure {
    logFault(this.services.log, error, `the login to the MCP server ${this.server} could not be read or stored`)
    return NO_STORE
  }
}
