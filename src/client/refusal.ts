import type { CATALOGUE, Code, Next, Problem } from '../grants/refusal.js'

/** These can be cured by a renewal, at times. */
type Renewable = 'exhausted' | 'expired'
type NextOf<C extends Code> = C extends Renewable ? 'renew' | 'stop' : (typeof CATALOGUE)[C]['next']
type Needs<N extends Next> = N extends 'wait'
  ? { retry_after: number }
  : N extends 'await_approval'
    ? { approval: string }
    : unknown

/** Why the gateway said no. Narrow it by `code`, or by `next`. */
export type Refusal = {
  [C in Code]: Omit<Problem, 'code' | 'next'> & { code: C; next: NextOf<C> } & Needs<NextOf<C>>
}[Code]

export class RefusalError extends Error {
  override readonly name = 'RefusalError'

  constructor(readonly refusal: Refusal) {
    super(`${refusal.code}: ${refusal.detail}`)
  }
}

/** Undefined if the reply is the origin's own, whatever its status. The reply's body is left unread. */
export async function refusalOf(response: Response): Promise<Refusal | undefined> {
  const code = response.headers.get('metegate-refusal')
  if (code === null) return undefined
  const text = await response.clone().text()
  // The reply to a HEAD has only headers. They tell no more of `next` than whether to wait.
  const retry_after = Number(response.headers.get('retry-after')) || undefined
  const brief = {
    code,
    status: response.status,
    title: code,
    detail: code,
    next: retry_after ? 'wait' : 'stop',
    retry_after,
  }
  return text === '' ? (brief as Refusal) : JSON.parse(text)
}

/** The JSON of one of the gateway's own routes, whose shape its OpenAPI description promises. */
export async function resultOf<T>(response: Response): Promise<T> {
  const refusal = await refusalOf(response)
  if (refusal !== undefined) throw new RefusalError(refusal)
  if (!response.ok) throw new Error(`${response.url} answered ${response.status}; is it a Metegate gateway?`)
  return JSON.parse(await response.text())
}

/** For `catch`: it throws again what is not a refusal. */
export function refusalIn(error: unknown): Refusal {
  if (error instanceof RefusalError) return error.refusal
  throw error
}

export function isRefusal(result: object): result is Refusal {
  return 'code' in result
}
