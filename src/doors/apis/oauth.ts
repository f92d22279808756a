import { setTimeout as sleep } from 'node:timers/promises'
import { z } from 'zod'
import { SingleFlight } from '../../async/single-flight.js'
import type { OAuthConfig } from '../../config/sections/apis.js'
import { Refusal } from '../../grants/refusal.js'
import { type OwnRequest, sendAndRead } from '../../http/client/buffered.js'
import { AddressForbidden, type HttpClient } from '../../http/client/client.js'
import { StoreUnavailable, unavailable } from '../../store/store.js'

/** These two bound one request to a token endpoint. Both are round guesses. */
const TIMEOUT_MS = 15_000
const MAX_REPLY_BYTES = 64 * 1024
/** A node asks a token endpoint no more often than this, however often the API rejects its tokens. */
const MIN_INTERVAL_MS = 1000
/** The lifetime that is assumed if the endpoint states none. An hour is the usual one. */
const DEFAULT_LIFETIME_S = 3600
/** A token is replaced after this share of its lifetime, so that it does not expire on its way to the API. */
const RENEW_AT_FRACTION = 0.9
const FORM_TYPE = 'application/x-www-form-urlencoded'

const tokenReply = z.object({
  access_token: z.string().regex(/^[\x21-\x7e]+$/),
  expires_in: z.coerce.number().positive().catch(DEFAULT_LIFETIME_S),
})
/** Only the codes of RFC 6749 are repeated to an agent: a description could quote the secret. */
const ERROR_CODE = /\b(invalid_(request|client|grant|scope|target)|unauthorized_client|unsupported_grant_type)\b/

/** Obtains an API's access token by the client credentials grant. All calls share one token and one request for it. */
export class AccessTokens {
  private current: { token: string; renewAt: number } | undefined
  private readonly fetching = new SingleFlight<string | Refusal>()
  private requestedAt = -Infinity

  constructor(
    private readonly config: OAuthConfig,
    private readonly httpClient: HttpClient,
    /** Makes a new token known to redaction. The token is not used until this resolves. */
    private readonly share: (token: string, lifeMs: number) => Promise<void>,
  ) {}

  async get(): Promise<string | Refusal> {
    if (this.current !== undefined && performance.now() < this.current.renewAt) return this.current.token
    // Only the kind of the error is reported, since its message could quote a token.
    return this.fetching.run(() =>
      this.fetchToken().catch((error) => failure(`could not be used (${error.code ?? error.name})`, error)),
    )
  }

  /** Forgets a token that the API has rejected, so that the next call gets a new one. */
  discard(token: string): void {
    if (this.current?.token === token) this.current = undefined
  }

  private async fetchToken(): Promise<string | Refusal> {
    await sleep(Math.max(0, this.requestedAt + MIN_INTERVAL_MS - performance.now()))
    this.requestedAt = performance.now()
    const { status, body, truncated } = await sendAndRead(this.httpClient, this.request(), MAX_REPLY_BYTES)
    if (truncated) return failure(`sent over ${MAX_REPLY_BYTES / 1024} KiB`)
    const text = body.toString()
    if (status !== 200) return failure(`answered ${status} ${ERROR_CODE.exec(text)?.[0] ?? ''}`.trim())
    const reply = tokenReply.safeParse(JSON.parse(text))
    if (!reply.success) return failure('gave no access_token')
    const { access_token: token, expires_in } = reply.data
    await this.share(token, expires_in * 1000)
    this.current = { token, renewAt: this.requestedAt + expires_in * 1000 * RENEW_AT_FRACTION }
    return token
  }

  private request(): OwnRequest {
    const { token_url, client_id, client_secret, scope, auth, params } = this.config
    const form = new URLSearchParams({ ...params, grant_type: 'client_credentials' })
    if (scope.length > 0) form.set('scope', scope.join(' '))
    const headers: OwnRequest['headers'] = { 'content-type': FORM_TYPE, accept: 'application/json' }
    if (auth === 'basic') {
      headers.authorization = `Basic ${clientBasic(this.config)}`
    } else {
      form.set('client_id', client_id)
      form.set('client_secret', client_secret)
    }
    return { url: token_url, addressPolicy: 'private', headers, body: form.toString(), timeoutMs: TIMEOUT_MS }
  }
}

/** The client's Basic credentials. The id and the secret are each escaped first (RFC 6749, section 2.3.1). */
export function clientBasic({ client_id, client_secret }: OAuthConfig): string {
  return btoa(`${encodeURIComponent(client_id)}:${encodeURIComponent(client_secret)}`)
}

function failure(what: string, cause?: Error): Refusal {
  if (cause instanceof AddressForbidden) return cause.refusal
  if (cause instanceof StoreUnavailable) return unavailable(cause)
  return new Refusal('upstream_failed', `The API's token endpoint ${what}. Nothing was sent, and nothing was charged.`)
}
