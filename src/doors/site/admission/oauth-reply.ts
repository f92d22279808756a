import type { ServerResponse } from 'node:http'
import { Refusal } from '../../../grants/refusal.js'
import { renderRefusal } from '../../../http/server/refusal-response.js'
import { CROSS_ORIGIN } from '../cors.js'

export type OAuthBody = Record<string, unknown>

/** A refusal at one of OAuth's endpoints, whose clients read `application/json` with an `error` and nothing else. */
export class OAuthError {
  constructor(
    /** OAuth's error code, such as `invalid_grant`. */
    readonly error: string,
    readonly refusal: Refusal,
    readonly extraMembers: OAuthBody = {},
    /** Who asked, for the ledger. */
    readonly requester?: OAuthBody,
  ) {}

  send(res: ServerResponse): void {
    const { error, refusal, extraMembers } = this
    const { code, next, details } = refusal
    // RFC 6749, section 5.2, allows a description only printable ASCII without quotes and backslashes.
    const error_description = refusal.detail.replaceAll('"', "'").replace(/[^\x20-\x7e]|\\/g, '?')
    const { 'www-authenticate': _none, 'content-length': _other, ...headers } = renderRefusal(refusal).headers
    const body = { error, error_description, code, next, approval: details.approval, ...extraMembers }
    sendJson(res, next === 'wait' ? refusal.status : 400, body, headers)
  }
}

/** The error for a request that is malformed. */
export function invalid(detail: string, error = 'invalid_request'): OAuthError {
  return new OAuthError(error, new Refusal('invalid_request', detail))
}

export function sendJson(res: ServerResponse, status: number, body: OAuthBody, headers?: Record<string, string>): void {
  const json = { 'content-type': 'application/json' }
  res.writeHead(status, { ...CROSS_ORIGIN, 'cache-control': 'no-store', ...headers, ...json })
  res.end(`${JSON.stringify(body)}\n`)
}
