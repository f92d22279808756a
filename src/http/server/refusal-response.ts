import type { ServerResponse } from 'node:http'
import type { Problem, Refusal } from '../../grants/refusal.js'

export const REFUSAL_HEADER = 'metegate-refusal'
/** OpenAI's and Anthropic's SDKs sleep through any `Retry-After` in silence. Past this, their caller had better be told. */
const LONGEST_SILENT_RETRY_S = 60

export interface Rendered {
  status: number
  headers: Record<string, string>
  body: string
}

/** `asProxy`: the client gave, or should give, its token in `Proxy-Authorization`. */
export function renderRefusal(refusal: Refusal, asProxy = false): Rendered {
  const { code, detail } = refusal
  const problem = refusal.toProblem()
  // The SDKs of model providers show nothing of a failure but this member.
  problem.error = { type: code, code, message: `Metegate refused this (${code}). ${detail}` }
  const headers: Record<string, string> = {
    'content-type': 'application/problem+json',
    'cache-control': 'no-store',
    [REFUSAL_HEADER]: code,
  }
  if (problem.retry_after !== undefined) headers['retry-after'] = String(problem.retry_after)
  if (!isWorthRetrying(problem)) headers['x-should-retry'] = 'false'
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

/** Whether a client may wait and repeat the request by itself, which those SDKs do after any 409, 429 or 5xx. */
function isWorthRetrying({ code, admitted, retry_after = Infinity }: Problem): boolean {
  // After the draw, `host_backoff` alone says for certain that the request was not carried out.
  const mayHaveRun = admitted === true && code !== 'host_backoff'
  return retry_after <= LONGEST_SILENT_RETRY_S && !mayHaveRun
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
