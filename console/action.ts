import { useEffect, useState } from 'preact/hooks'
import { isFailing, isOutage } from './api.js'

interface UserAction {
  busy: boolean
  /** The message of the last run's error, if it failed. The error of an outage is dropped when the outage ends. */
  error?: string
  /** Runs `work` and resolves to whether it succeeded. It never rejects. */
  run(work: () => Promise<unknown>): Promise<boolean>
}

/** Tracks work that the user starts, so that a component can show that it is running or why it failed. */
export function useAction(): UserAction {
  const [{ busy, error }, setState] = useState<{ busy: boolean; error?: Error }>({ busy: false })
  useEffect(() => {
    if (!isOutage(error)) return undefined
    return isFailing.subscribe(() => isFailing.value || setState({ busy: false }))
  }, [error])
  const run: UserAction['run'] = async (work) => {
    setState({ busy: true })
    const failure = await work().then(
      () => undefined,
      (cause: Error) => cause,
    )
    setState({ busy: false, error: failure })
    return failure === undefined
  }
  return { busy, error: error?.message, run }
}
