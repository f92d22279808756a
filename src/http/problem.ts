import type { ServerResponse } from 'node:http'
import type { Refusal } from '../grants/refusal.js'

export const REFUSAL_HEADER = 'metegate-refusal'

export interface Rendered {
  status: number
  headers: Record<string, string>
  body: string
}

/** `asProxy`: the client gave, or should give, its token in `Proxy-Authorization`. */
export function renderRefusal(refusal: Refusal, asProxy = false): Rendered {
  const problem = refusal.toProblem()
  const headers: Record<string, string> = {
    'content-type': 'application/problem+json',
    'cache-control': 'no-store',
    [REFUSAL_HEADER]: refusal.code,
  }
  if (problem.retry_after !== undefined) headers['retry-after'] = String(problem.retry_after)
  if (problem.status === 401 && asProxy) {
    problem.status = 407
    headers['proxy-authenticate'] = 'Basic realm="metegate"'
  } else if (problem.status === 401) {
    headers['www-authenticate'] = 'Bearer realm="metegate"'
  }
  const body = `${JSON.stringify(problem)}\n`
  headers['content-length'] = String(Buffer.byteLength(body))
  return { status: problem.status, headers, body }
}

/** Answers with a refusal; or, if a reply has begun, breaks it off so that it cannot look complete. */
export function sendRefusal(
  res: ServerResponse,
  refusal: Refusal,
  headers?: Record<string, string>,
  asProxy = false,
): void {
  if (res.headersSent) {
    breakOff(res)
    return
  }
  const rendered = renderRefusal(refusal, asProxy)
  res.writeHead(rendered.status, Object.assign(rendered.headers, headers)).end(rendered.body)
}

function breakOff(res: ServerResponse): void {
  const { socket } = res
  // An HTTP/1.0 client takes an orderly close for the end of the body. TLS sockets cannot be reset.
  if (socket && !socket.destroyed && res.req.httpVersion === '1.0' && !('encrypted' in socket)) socket.resetAndDestroy()
  else res.destroy()
}
