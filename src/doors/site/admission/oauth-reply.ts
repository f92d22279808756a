import type { Holder } from '../../../grants/identity.js'
import { Refusal } from '../../../grants/refusal.js'
import { type HeaderList, without } from '../../../http/headers.js'
import type { HttpResponse } from '../../../http/message.js'
import { REFUSAL_HEADER, renderRefusal } from '../../../http/server/refusal-response.js'
import { CROSS_ORIGIN } from '../cors.js'

/** The headers of an ordinary refusal that an OAuth error has too. */
const KEPT_REFUSAL_HEADERS = [REFUSAL_HEADER, 'retry-after', 'x-should-retry']

export type OAuthBody = Record<string, unknown>

/** A refusal at one of OAuth's endpoints, whose clients read `application/json` with an `error` and nothing else. */
export class OAuthError {
  constructor(
    /** OAuth's error code, such as `invalid_grant`. */
    readonly error: string,
    readonly refusal: Refusal,
    readonly extraMembers: OAuthBody = {},
    /** Who asked, for the ledger. */
    readonly requester?: Holder,
  ) {}

  send(res: HttpResponse): void {
    const { error, refusal, extraMembers } = this
    const { code, next, details } = refusal
    // RFC 6749, section 5.2, allows a description only printable ASCII without quotes and backslashes.
    const error_description = refusal.detail.replaceAll('"', "'").replace(/[^\x20-\x7e]|\\/g, '?')
    const headers = without(renderRefusal(refusal).headers, (name) => !KEPT_REFUSAL_HEADERS.includes(name))
    const body = { error, error_description, code, next, approval: details.approval, ...extraMembers }
    sendJson(res, next === 'wait' ? refusal.status : 400, body, headers)
  }
}

/** The error for a request that is malformed. */
export function invalid(detail: string, error = 'invalid_request'): OAuthError {
  return new OAuthError(error, new Refusal('invalid_request', detail))
}

export function sendJson(res: HttpResponse, status: number, body: OAuthBody, headers: HeaderList = []): void {
  res.writeHead(status, [...CROSS_ORIGIN, 'cache-control', 'no-store', 'content-type', 'application/json', ...headers])
  res.end(`${JSON.stringify(body)}\n`)
}
