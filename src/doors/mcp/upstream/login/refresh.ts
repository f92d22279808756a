import { setTimeout as sleep } from 'node:timers/promises'
import { SingleFlight } from '../../../../async/single-flight.js'
import { StoreUnavailable } from '../../../../store/store.js'
import { GrantRefused, requestTokens } from './client.js'
import { LoginError, OAUTH_TIMEOUT_MS, OAuthEndpoints } from './endpoints.js'
import { type ActiveLogin, type LoginRecord, type LoginServices, retireTokens, tokensFrom } from './record.js'

/** A node that dies during a refresh holds the others up for this long. It outlasts the request and its commit. */
const LEASE_MS = 2 * OAUTH_TIMEOUT_MS
/** After a refresh has failed, the fleet leaves the issuer alone for this long. It is a round guess. */
const RETRY_AFTER_MS = 2000
/** A node that waits for another's refresh, or for the store, looks again this often. It is a round guess. */
const POLL_MS = 25

/**
 * Refreshes a login's tokens once for the whole fleet. An issuer that rotates refresh tokens takes a second use of one
 * for theft, and ends the login. So a node first takes a lease in the store, and the others wait for its result.
 */
export class TokenRefresher {
  private readonly refreshes = new SingleFlight<void, string>()
  /** The latest refresh that this node has made itself. */
  private own: Promise<unknown> | undefined

  constructor(
    private readonly server: string,
    private readonly record: LoginRecord,
    private readonly services: LoginServices,
  ) {}

  /** Resolves when some node has tried to replace this access token. The record then has the result. */
  replace(stale: string): Promise<void> {
    return this.refreshes.run(() => this.leadOrWait(stale), stale)
  }

  /** Waits for a refresh that is under way, since its tokens would be lost with the process. */
  async close(): Promise<void> {
    await this.own
  }

  private async leadOrWait(stale: string): Promise<void> {
    const isDue = (active: ActiveLogin | undefined): active is ActiveLogin =>
      active?.tokens.access_token === stale && active.tokens.refresh_token !== undefined && !active.lapsed
    let hasWaited = false
    for (let { active } = await this.record.read(); isDue(active); { active } = await this.record.read()) {
      if (isHeld(active, this.services.store.now())) {
        if (active.hold?.failed) return
        hasWaited = true
        await sleep(POLL_MS)
        continue
      }
      // The other node's refresh has ended, and an issuer may answer one with the same access token.
      if (hasWaited && active.hold === undefined) return
      const leased = await this.record.update(({ active: current }, now) => {
        if (!isDue(current) || isHeld(current, now)) return undefined
        current.hold = { until: now + LEASE_MS }
        return current
      })
      if (leased === undefined) continue
      const refresh = this.refresh(leased)
      this.own = refresh.catch(() => undefined)
      return refresh
    }
  }

  private async refresh({ id, source, tokens }: ActiveLogin): Promise<void> {
    const { store, httpClient, redactor, log } = this.services
    const { refresh_token = '' } = tokens
    const requestedAt = store.now()
    const endpoints = new OAuthEndpoints(httpClient, source.address_policy)
    const params = { grant_type: 'refresh_token', refresh_token, resource: source.resource }
    const reply = await requestTokens(endpoints, source.token_endpoint, source.client, params).catch((error) => {
      if (!(error instanceof LoginError)) throw error
      const message = `The login to the MCP server ${this.server} was not refreshed: ${error.message}`
      log.warn({ server: this.server }, redactor.text(message))
      return error
    })
    const save = (): Promise<void> =>
      this.record.update((login, now) => {
        const { active } = login
        if (active?.id !== id || active.tokens.refresh_token !== refresh_token) return
        active.hold = undefined
        if (reply instanceof GrantRefused) active.lapsed = true
        else if (reply instanceof LoginError) active.hold = { until: now + RETRY_AFTER_MS, failed: true }
        else {
          retireTokens(login)
          active.tokens = tokensFrom(reply, requestedAt, refresh_token)
          active.lapsed = undefined
        }
      })
    // The old refresh token is spent, so the new one must outlast a short outage of the store.
    for (const deadline = performance.now() + LEASE_MS; ; await sleep(POLL_MS)) {
      try {
        return await save()
      } catch (error) {
        if (!(error instanceof StoreUnavailable) || performance.now() > deadline) throw error
      }
    }
  }
}

function isHeld({ hold }: ActiveLogin, now: number): boolean {
  return hold !== undefined && hold.until > now
}
