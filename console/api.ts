// The client of the admin API, which is the console's only source of data.
import type { Problem } from '#metegate/grants/refusal'
import { Observable, storedObservable } from './observable.js'

/** A read that takes longer than this counts as unanswered, so that polling goes on. The value is a round guess. */
const READ_TIMEOUT_MS = 8000

export type Query = Record<string, string | number | undefined>

/**
 * The token of the signed-in session. It is not a cookie, because a browser would send a cookie to every other port of
 * this host too, and with requests that other sites make.
 */
export const sessionToken = storedObservable('metegate.session')

/** The time at which the gateway stopped answering. It is undefined while the gateway answers. */
export const offlineSince = new Observable<number | undefined>(undefined)

/** Counts this tab's POST requests. Polls subscribe to it, so that the page shows a change at once. */
export const postCount = new Observable(0)

/** The error that a call throws when the gateway answers it with a refusal. */
export class ApiRefusal extends Error {
  constructor(readonly problem: Problem) {
    super(problem.detail)
  }
}

/** Adds a query string to `path`, leaving out the parameters that are undefined or empty. */
export function withQuery(path: string, query: Query): string {
  const given = Object.entries(query).filter(([, value]) => value !== undefined && value !== '')
  const search = new URLSearchParams(given.map(([key, value]) => [key, String(value)])).toString()
  return search === '' ? path : `${path}?${search}`
}

export function get<Reply>(path: string, query: Query = {}): Promise<Reply> {
  return callApi(withQuery(path, query), { signal: AbortSignal.timeout(READ_TIMEOUT_MS) })
}

export function post(path: string, body: object = {}): Promise<unknown> {
  return callApi(path, { method: 'POST', body: JSON.stringify(body) }).finally(() => postCount.set(postCount.value + 1))
}

/** Opens a session. `secret` is the code in a sign-in link, or a user's own token. */
export async function signIn(secret: string): Promise<void> {
  const { token } = await callApi<{ token: string }>('/v1/sessions', { method: 'POST' }, secret)
  sessionToken.set(token)
}

export async function signOut(): Promise<void> {
  await callApi('/v1/sessions/current', { method: 'DELETE' }).catch(() => undefined)
  sessionToken.set(undefined)
}

async function callApi<Reply>(path: string, init: RequestInit, token = sessionToken.value): Promise<Reply> {
  const response = await fetch(path, { ...init, headers: { authorization: `Bearer ${token}` } }).catch(() => undefined)
  // When the gateway is down, a proxy in front of it may answer with an error, but without the refusal header.
  const isFromGateway = response?.ok || response?.headers.has('metegate-refusal')
  const body = isFromGateway ? await response?.json().catch(() => undefined) : undefined
  offlineSince.set(body === undefined ? (offlineSince.value ?? Date.now()) : undefined)
  if (body === undefined) throw new Error('The gateway did not answer.')
  if (response?.ok) return body
  if (response?.status === 401 && token === sessionToken.value) sessionToken.set(undefined)
  throw new ApiRefusal(body)
}
