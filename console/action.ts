import { useState } from 'preact/hooks'

interface UserAction {
  busy: boolean
  /** The message of the last run's error, if it failed. */
  error?: string
  /** Runs `work` and resolves to whether it succeeded. It never rejects. */
  run(work: () => Promise<unknown>): Promise<boolean>
}

/** Tracks work that the user starts, so that a component can show that it is running or why it failed. */
export function useAction(): UserAction {
  const [state, setState] = useState<Omit<UserAction, 'run'>>({ busy: false })
  const run: UserAction['run'] = async (work) => {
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
