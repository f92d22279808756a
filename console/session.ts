// Signing out, which must reach the gateway however long that takes, and the notices that outlast the sign-in page.
import { ApiRefusal, callApi, sessionToken } from './api.js'
import { Observable, storedObservable } from './observable.js'
import { forgetPages } from './page-memory.js'
import { poll } from './polling.js'

/** The tokens of the sessions that the user has left but that the gateway has not yet ended, with spaces between. */
export const unendedSessions = storedObservable('metegate.signing-out')

/** Whether the last attempt to end those sessions failed. */
export const isSignOutLate = new Observable(false)

/** Why the sign-in link that the user has just followed did nothing, if they were signed in already. */
export const linkProblem = new Observable<string | undefined>(undefined)

/** Leaves the session in this browser at once. `startSessions` goes on asking the gateway to end it. */
export async function signOut(): Promise<void> {
  unendedSessions.set([unendedSessions.value, sessionToken.value].filter(Boolean).join(' '))
  sessionToken.set(undefined)
  await endSessions()
}

export function startSessions(): void {
  sessionToken.subscribe(() => {
    forgetPages()
    linkProblem.set(undefined)
  })
  poll(endSessions)
}

async function endSessions(): Promise<void> {
  for (const token of unendedSessions.value?.split(' ') ?? []) {
    const hasEnded = await callApi('/v1/sessions/current', { method: 'DELETE' }, token).then(
      () => true,
      (error) => error instanceof ApiRefusal && error.problem.status === 401,
    )
    isSignOutLate.set(!hasEnded)
    if (!hasEnded) return
    const others = unendedSessions.value?.split(' ').filter((other) => other !== token)
    unendedSessions.set(others?.join(' ') || undefined)
  }
}
