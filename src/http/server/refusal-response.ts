// A refusal as an HTTP response, with a body of problem details (RFC 9457).
import type { Problem, Refusal } from '../../grants/refusal.js'
import type { HeaderList } from '../headers.js'
import type { HttpResponse } from '../message.js'

export const REFUSAL_HEADER = 'metegate-refusal'
/**
 * The longest wait for which a client is left to retry by itself. OpenAI's and Anthropic's SDKs sleep through any
 * `Retry-After` in silence, so after a longer one their caller would seem to hang.
 */
const LONGEST_SILENT_RETRY_S = 60

export interface Rendered {
  status: number
  headers: HeaderList
  body: string
}

/** What the client takes the gateway for. A proxy gets its token in `Proxy-Authorization`, and asks for it with a 407. */
type AnswerAs = 'server' | 'proxy'

export function renderRefusal(refusal: Refusal, answerAs: AnswerAs = 'server'): Rendered {
  const { code, detail } = refusal
  const problem = refusal.toProblem()
  // The SDKs of model providers show nothing of a failure but this member.
  problem.error = { type: code, code, message: `Metegate refused this (${code}). ${detail}` }
  const headers = ['content-type', 'application/problem+json', 'cache-control', 'no-store', REFUSAL_HEADER, code]
  if (problem.retry_after !== undefined) headers.push('retry-after', String(problem.retry_after))
  if (!isWorthRetrying(problem)) headers.push('x-should-retry', 'false')
  if (problem.status === 401 && answerAs === 'proxy') {
    problem.status = 407
    headers.push('proxy-authenticate', 'Basic realm="metegate"')
  } else if (problem.status === 401) {
    headers.push('www-authenticate', 'Bearer realm="metegate"')
  }
  const body = `${JSON.stringify(problem)}\n`
  headers.push('content-length', String(Buffer.byteLength(body)))
  return { status: problem.status, headers, body }
}

/** Whether a client may wait and repeat the request by itself, which the providers' SDKs do after any 409, 429 or 5xx. */
function isWorthRetrying({ code, admitted, retry_after = Infinity }: Problem): boolean {
  // After the draw, `host_backoff` alone says for certain that the request was not carried out.
  const mayHaveRun = admitted === true && code !== 'host_backoff'
  return retry_after <= LONGEST_SILENT_RETRY_S && !mayHaveRun
}

/** Answers with a refusal. If the response has already begun, it is aborted instead, so that it cannot look complete. */
export function sendRefusal(res: HttpResponse, refusal: Refusal, answerAs: AnswerAs = 'server'): void {
  if (res.hasHead) {
    res.abort()
    return
  }
  const { status, headers, body } = res.refusalForm?.(refusal) ?? renderRefusal(refusal, answerAs)
  res.writeHead(status, headers).end(body)
}
