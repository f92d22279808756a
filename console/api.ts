// The admin API, which is all that the console knows of the gateway.
import type { Problem } from '#metegate/grants/refusal'
import { Cell, storedCell } from './cell.js'

const READ_TIMEOUT_MS = 8000

export type Query = Record<string, string | number | undefined>

/** Not a cookie: that would go to every other port of this host too, and with requests that other sites make. */
export const session = storedCell('metegate.session')

/** Since when the gateway has not answered. */
export const lostSince = new Cell<number | undefined>(undefined)

/** Counts the changes made from this tab, so that whatever is shown is read again at once. */
export const changes = new Cell(0)

export class Refused extends Error {
  constructor(readonly problem: Problem) {
    super(problem.detail)
  }
}

export function withQuery(path: string, query: Query): string {
  const given = Object.entries(query).filter(([, value]) => value !== undefined && value !== '')
  const search = new URLSearchParams(given.map(([key, value]) => [key, String(value)])).toString()
  return search === '' ? path : `${path}?${search}`
}

export function get<Reply>(path: string, query: Query = {}): Promise<Reply> {
  return call(withQuery(path, query), { signal: AbortSignal.timeout(READ_TIMEOUT_MS) })
}

export async function post<Reply>(path: string, body: object = {}): Promise<Reply> {
  try {
    return await call(path, { method: 'POST', body: JSON.stringify(body) })
  } finally {
    changes.set(changes.value + 1)
  }
}

/** Takes the code in a sign-in link, or a user's own token. */
export async function signIn(secret: string): Promise<void> {
  session.set((await call<{ token: string }>('/v1/sessions', { method: 'POST' }, secret)).token)
}

export async function signOut(): Promise<void> {
  await call('/v1/sessions/current', { method: 'DELETE' }).catch(() => undefined)
  session.set(undefined)
}

async function call<Reply>(path: string, init: RequestInit, token = session.value): Promise<Reply> {
  const response = await fetch(path, { ...init, headers: { authorization: `Bearer ${token}` } }).catch(() => undefined)
  // A proxy in front of a gateway that is down answers too, but not as the gateway does.
  const ours = response?.ok || response?.headers.has('metegate-refusal')
  const body = ours ? await response?.json().catch(() => undefined) : undefined
  lostSince.set(body === undefined ? (lostSince.value ?? Date.now()) : undefined)
  if (body === undefined) throw new Error('The gateway did not answer.')
  if (response?.ok) return body
  if (response?.status === 401 && token === session.value) session.set(undefined)
  throw new Refused(body)
}
