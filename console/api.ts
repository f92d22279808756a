// The client of the admin API, which is the console's only source of data.
import type { Problem } from '#metegate/grants/refusal'
import { Observable, storedObservable } from './observable.js'

/** A request that takes longer than this counts as unanswered, so that nothing hangs. The value is a round guess. */
const TIMEOUT_MS = 8000

export type Query = Record<string, string | number | undefined>

/**
 * The token of the signed-in session. It is not a cookie, because a browser would send a cookie to every other port of
 * this host too, and with requests that other sites make.
 */
export const sessionToken = storedObservable('metegate.session')

/** The time at which the gateway stopped answering. It is undefined while the gateway answers. */
export const offlineSince = new Observable<number | undefined>(undefined)

/** Whether the last read failed for want of the gateway or its store. When it turns false, old errors are cleared. */
export const isFailing = new Observable(false)

/** Counts this tab's POST requests. Polls subscribe to it, so that the page shows a change at once. */
export const postCount = new Observable(0)

/** The error that a call throws when the gateway answers it with a refusal. */
export class ApiRefusal extends Error {
  constructor(readonly problem: Problem) {
    super(problem.detail)
  }
}

class NoAnswer extends Error {}

/** Adds a query string to `path`, leaving out the parameters that are undefined or empty. */
export function withQuery(path: string, query: Query): string {
  const given = Object.entries(query).filter(([, value]) => value !== undefined && value !== '')
  const search = new URLSearchParams(given.map(([key, value]) => [key, String(value)])).toString()
  return search === '' ? path : `${path}?${search}`
}

/** Whether an error says nothing about the request itself, so that it may pass once the gateway is back. */
export function isOutage(error: unknown): boolean {
  return error instanceof NoAnswer || (error instanceof ApiRefusal && error.problem.status === 503)
}

/** Only reads decide whether the gateway is down. They are repeated, so they also see it come back. */
export async function get<Reply>(path: string, query: Query = {}): Promise<Reply> {
  let failure: unknown
  try {
    return await callApi(withQuery(path, query), {})
  } catch (error) {
    failure = error
    throw error
  } finally {
    offlineSince.set(failure instanceof NoAnswer ? (offlineSince.value ?? Date.now()) : undefined)
    isFailing.set(isOutage(failure))
  }
}

/** `init` can replace the signal, for work that takes as long as it takes. */
export function post(path: string, body: object = {}, init: RequestInit = {}): Promise<unknown> {
  const posting = callApi(path, { method: 'POST', body: JSON.stringify(body), ...init })
  return posting.finally(() => postCount.set(postCount.value + 1))
}

/** Opens a session. `secret` is the code in a sign-in link, or a user's own token. */
export async function signIn(secret: string): Promise<void> {
  const { token } = await callApi<{ token: string }>('/v1/sessions', { method: 'POST' }, secret)
  sessionToken.set(token)
}

export async function callApi<Reply>(path: string, init: RequestInit, token = sessionToken.value): Promise<Reply> {
  const request = { signal: AbortSignal.timeout(TIMEOUT_MS), ...init, headers: { authorization: `Bearer ${token}` } }
  const response = await fetch(path, request).catch(() => undefined)
  // When the gateway is down, a proxy in front of it may answer with an error, but without the refusal header.
  const isFromGateway = response?.ok || response?.headers.has('metegate-refusal')
  const body = isFromGateway ? await response?.json().catch(() => undefined) : undefined
  if (body === undefined) {
    throw new NoAnswer(
      `The gateway did not answer${init.method === 'POST' ? ', so this may or may not have been done' : ''}.`,
    )
  }
  if (response?.ok) return body
  if (response?.status === 401 && token === sessionToken.value) sessionToken.set(undefined)
  throw new ApiRefusal(body)
}
