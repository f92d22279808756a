import type { IncomingMessage, OutgoingHttpHeaders, ServerResponse } from 'node:http'

/** For what the gateway itself says, which holds nothing that a cookie unlocks. The origin's replies are left to it. */
export const CROSS_ORIGIN = {
  'access-control-allow-origin': '*',
  'access-control-expose-headers': 'Metegate-Refusal, WWW-Authenticate, Retry-After',
}

export function isPreflight({ method, headers }: IncomingMessage): boolean {
  return method === 'OPTIONS' && headers.origin !== undefined && headers['access-control-request-method'] !== undefined
}

/** An origin knows nothing of these headers, so it would not allow them. */
export function preflightsOurHeaders({ headers }: IncomingMessage): boolean {
  return /\b(metegate-authorization|dpop)\b/i.test(headers['access-control-request-headers'] ?? '')
}

/** Credentials are not allowed, so this lets a page send nothing that any client could not send by itself. */
export function preflightHeaders({ headers }: IncomingMessage): OutgoingHttpHeaders {
  return {
    'access-control-allow-origin': '*',
    'access-control-allow-methods': headers['access-control-request-method'],
    'access-control-allow-headers': headers['access-control-request-headers'] ?? 'authorization',
    'access-control-max-age': '600',
    vary: 'Access-Control-Request-Method, Access-Control-Request-Headers',
  }
}

export function answerPreflight(req: IncomingMessage, res: ServerResponse): void {
  res.writeHead(204, preflightHeaders(req)).end()
}
