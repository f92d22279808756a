import { type HeaderList, headerIn } from '../../http/headers.js'
import type { HttpRequest, HttpResponse } from '../../http/message.js'

/**
 * Lets any page read the gateway's own replies, which hold nothing that a cookie unlocks. The origin server decides
 * who may read its replies.
 */
export const CROSS_ORIGIN: HeaderList = Object.entries({
  'access-control-allow-origin': '*',
  'access-control-expose-headers': 'Metegate-Refusal, WWW-Authenticate, Retry-After',
}).flat()

export function isPreflight({ method, headers }: HttpRequest): boolean {
  if (method !== 'OPTIONS' || headerIn(headers, 'origin') === undefined) return false
  return headerIn(headers, 'access-control-request-method') !== undefined
}

/** Whether a preflight asks to send our headers. We answer it, since the origin server would not allow them. */
export function preflightsOurHeaders({ headers }: HttpRequest): boolean {
  return /\b(metegate-authorization|dpop)\b/i.test(headerIn(headers, 'access-control-request-headers') ?? '')
}

/** Allows whatever a preflight asks for. Cookies are not allowed, so a page can send only what any client could. */
export function preflightHeaders({ headers }: HttpRequest): HeaderList {
  return Object.entries({
    'access-control-allow-origin': '*',
    'access-control-allow-methods': headerIn(headers, 'access-control-request-method') ?? '',
    'access-control-allow-headers': headerIn(headers, 'access-control-request-headers') ?? 'authorization',
    'access-control-max-age': '600',
    vary: 'Access-Control-Request-Method, Access-Control-Request-Headers',
  }).flat()
}

export function answerPreflight(req: HttpRequest, res: HttpResponse): void {
  res.writeHead(204, preflightHeaders(req)).end()
}
