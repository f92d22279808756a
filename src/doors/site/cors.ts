import { type HeaderList, headerIn } from '../../http/headers.js'
import type { HttpRequest, HttpResponse } from '../../http/message.js'

/** For what the gateway itself says, which holds nothing that a cookie unlocks. The origin's replies are left to it. */
export const CROSS_ORIGIN: HeaderList = Object.entries({
  'access-control-allow-origin': '*',
  'access-control-expose-headers': 'Metegate-Refusal, WWW-Authenticate, Retry-After',
}).flat()

export function isPreflight({ method, headers }: HttpRequest): boolean {
  return (
    method === 'OPTIONS' &&
    headerIn(headers, 'origin') !== undefined &&
    headerIn(headers, 'access-control-request-method') !== undefined
  )
}

/** An origin knows nothing of these headers, so it would not allow them. */
export function preflightsOurHeaders({ headers }: HttpRequest): boolean {
  return /\b(metegate-authorization|dpop)\b/i.test(headerIn(headers, 'access-control-request-headers') ?? '')
}

/** Credentials are not allowed, so this lets a page send nothing that any client could not send by itself. */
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
