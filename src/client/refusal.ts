import type { CATALOGUE, Code, Next, Problem } from '../grants/refusal.js'

/** The refusals that a renewal can sometimes cure. */
type Renewable = 'exhausted' | 'expired'
type NextOf<C extends Code> = C extends Renewable ? 'renew' | 'stop' : (typeof CATALOGUE)[C]['next']
/** The fields that a refusal is sure to have, given its `next`. */
type FieldsFor<N extends Next> = N extends 'wait'
  ? { retry_after: number }
  : N extends 'await_approval'
    ? { approval: string }
    : unknown

/** Why the gateway said no. Narrow it by `code`, or by `next`. */
export type Refusal = {
  [C in Code]: Omit<Problem, 'code' | 'next'> & { code: C; next: NextOf<C> } & FieldsFor<NextOf<C>>
}[Code]

/** Thrown when the gateway refuses a call to one of its own routes. */
export class RefusalError extends Error {
  override readonly name = 'RefusalError'

  constructor(readonly refusal: Refusal) {
    super(`${refusal.code}: ${refusal.detail}`)
  }
}

/** Reads the gateway's refusal from a response, leaving its body unread. An upstream's own error gives undefined. */
export async function refusalOf(response: Response): Promise<Refusal | undefined> {
  const code = response.headers.get('metegate-refusal')
  if (code === null) return undefined
  const text = await response.clone().text()
  if (text !== '') {
    const problem = JSON.parse(text)
    // The models door answers in the provider's shape, which has the sentence only as the error's message.
    return { detail: problem.error?.message, ...problem }
  }
  // The response to a HEAD has only headers. Of `next`, they tell only whether to wait.
  const retry_after = Number(response.headers.get('retry-after')) || undefined
  const next = retry_after ? 'wait' : 'stop'
  return { code, status: response.status, title: code, detail: code, next, retry_after } as Refusal
}

/** Parses the answer of one of the gateway's own routes, or throws. Its OpenAPI description promises the shape. */
export async function resultOf<T>(response: Response): Promise<T> {
  const refusal = await refusalOf(response)
  if (refusal !== undefined) throw new RefusalError(refusal)
  if (!response.ok) throw new Error(`${response.url} answered ${response.status}; is it a Metegate gateway?`)
  return JSON.parse(await response.text())
}

/** A handler for `catch` that turns a `RefusalError` into its refusal, and throws any other error again. */
export function catchRefusal(error: unknown): Refusal {
  if (error instanceof RefusalError) return error.refusal
  throw error
}

export function isRefusal(result: object): result is Refusal {
  return 'code' in result
}
