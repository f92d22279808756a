import { useEffect, useState } from 'preact/hooks'
import { changes, get, type Query, Refused, withQuery } from './api.js'

export const EVERY_MS = 2000
/** The gateway spends at most about this share of its time on one thing that a tab shows. */
const DUTY = 0.05
const MAX_PAUSE_MS = 10_000

export interface Live<T> {
  data?: T
  /** A refusal. When the gateway does not answer, the last data stay. */
  error?: Refused
}

/** Runs `work` now, again while the tab is visible, and at once after a change. Gives the function that stops it. */
export function repeat(work: () => Promise<void>, everyMs = EVERY_MS): () => void {
  let timer: number | undefined
  let [stopped, running, again] = [false, false, false]
  const run = async (): Promise<void> => {
    again = running
    if (stopped || running) return
    clearTimeout(timer)
    running = true
    const started = performance.now()
    await work()
    running = false
    const pause = Math.max(everyMs, Math.min((performance.now() - started) / DUTY, MAX_PAUSE_MS))
    timer = window.setTimeout(runIfVisible, again ? 0 : pause)
  }
  const runIfVisible = (): unknown => document.hidden || run()
  const unwatch = changes.watch(run)
  document.addEventListener('visibilitychange', runIfVisible)
  run()
  return () => {
    stopped = true
    unwatch()
    document.removeEventListener('visibilitychange', runIfVisible)
  }
}

/** What a route answers, kept up to date. Without a path it asks nothing. */
export function useLive<T>(path: string | undefined, query: Query = {}, everyMs = EVERY_MS): Live<T> {
  const url = path && withQuery(path, query)
  const [state, setState] = useState<Live<T> & { url?: string }>({})
  useEffect(() => {
    if (url === undefined) return undefined
    let current = true
    const stop = repeat(async () => {
      const answer = await get<T>(url).then(
        (data): Live<T> => ({ data }),
        (error) => (error instanceof Refused ? { error } : undefined),
      )
      if (current && answer !== undefined) setState({ url, ...answer })
    }, everyMs)
    return () => {
      current = false
      stop()
    }
  }, [url, everyMs])
  return state.url === url ? state : {}
}

export interface Action {
  busy: boolean
  error?: string
  /** True if it was done. */
  run(work: () => Promise<unknown>): Promise<boolean>
}

/** Something that a person sets off, and is told the failure of. */
export function useAction(): Action {
  const [state, setState] = useState<Omit<Action, 'run'>>({ busy: false })
  const run: Action['run'] = async (work) => {
    setState({ busy: true })
    const error = await work().then(
      () => undefined,
      (cause: Error) => cause.message,
    )
    setState({ busy: false, error })
    return error === undefined
  }
  return { ...state, run }
}
