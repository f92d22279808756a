import { useEffect, useState } from 'preact/hooks'
import { ApiRefusal, get, isOutage, postCount, type Query, withQuery } from './api.js'
import { recall, remember } from './page-memory.js'

/** Polls are this far apart unless a page says otherwise. The value is a round guess at what feels live. */
const DEFAULT_INTERVAL_MS = 2000
/** A slow poll pauses for longer, so that the gateway spends at most about this share of its time on it. */
const MAX_DUTY_CYCLE = 0.05
/** Slowness lengthens the pause to no more than this, so that a page never looks frozen. The value is a round guess. */
const MAX_BACKOFF_MS = 10_000

/** The latest answer of a polled route. While the gateway does not answer, the last answer stays. */
export interface Polled<T> {
  data?: T
  error?: ApiRefusal
}

/** Runs `work` now, at intervals while the tab is visible, and after each POST. Returns the function that stops it. */
export function poll(work: () => Promise<void>, intervalMs = DEFAULT_INTERVAL_MS): () => void {
  let timer: number | undefined
  let stopped = false
  let running = false
  let requestedWhileRunning = false
  const run = async (): Promise<void> => {
    requestedWhileRunning = running
    if (stopped || running) return
    clearTimeout(timer)
    running = true
    const started = performance.now()
    await work()
    running = false
    const backoffMs = Math.min((performance.now() - started) / MAX_DUTY_CYCLE, MAX_BACKOFF_MS)
    timer = window.setTimeout(runIfVisible, requestedWhileRunning ? 0 : Math.max(intervalMs, backoffMs))
  }
  const runIfVisible = (): unknown => document.hidden || run()
  const unsubscribe = postCount.subscribe(run)
  document.addEventListener('visibilitychange', runIfVisible)
  run()
  return () => {
    stopped = true
    unsubscribe()
    document.removeEventListener('visibilitychange', runIfVisible)
  }
}

/** Polls a route of the admin API and returns its latest answer. If `path` is undefined, it sends no request. */
export function usePolled<T>(path: string | undefined, query: Query = {}, intervalMs = DEFAULT_INTERVAL_MS): Polled<T> {
  return useAnswer(path, query, intervalMs)
}

/** Like `usePolled`, but asks only until the gateway has answered, so that what is shown holds still. */
export function useFetched<T>(path: string | undefined, query: Query = {}): Polled<T> {
  return useAnswer(path, query, undefined)
}

function useAnswer<T>(path: string | undefined, query: Query, intervalMs: number | undefined): Polled<T> {
  const url = path && withQuery(path, query)
  const list = path && withQuery(path, { ...query, limit: undefined })
  const [state, setState] = useState<Polled<T> & { url?: string; list?: string }>({})
  useEffect(() => {
    if (url === undefined) return undefined
    let isWanted = true
    const stop = poll(async () => {
      const answer = await get<T>(url).then(
        (data): Polled<T> => ({ data }),
        (error): Polled<T> | undefined => (error instanceof ApiRefusal ? { error } : undefined),
      )
      if (!isWanted || answer === undefined) return
      if (answer.data !== undefined) remember(url, answer)
      if (intervalMs === undefined && !isOutage(answer.error)) stop()
      setState({ url, list, ...answer })
    }, intervalMs)
    return () => {
      isWanted = false
      stop()
    }
  }, [url, intervalMs])
  if (url === undefined || state.url === url) return url === undefined ? {} : state
  // Until the answer comes, the page keeps its height: after Back, and while a list is being lengthened.
  return recall<Polled<T>>(url) ?? (state.list === list ? state : {})
}
