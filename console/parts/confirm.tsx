import type { ComponentChildren, VNode } from 'preact'
import { useId, useLayoutEffect, useRef, useState } from 'preact/hooks'
import { useAction } from '../live.js'
import { Failure } from './layout.js'

interface Decision {
  /** The word on both buttons. */
  verb: string
  question: string
  /** What will follow. */
  children: ComponentChildren
  /** Who will read the reason. */
  reasonFor?: string
  tone?: 'danger' | 'primary'
  hidden?: boolean
  act(reason: string | undefined): Promise<unknown>
}

/** A button for what is not to be done by a slip of the hand. It asks first, and takes a reason. */
export function Confirm(decision: Decision): VNode {
  // The dialog keeps what it was opened for, whatever moves on the page behind it.
  const [asked, setAsked] = useState<Decision>()
  return (
    <>
      <button
        type="button"
        hidden={decision.hidden}
        class={decision.tone === 'primary' ? '' : 'wary'}
        onClick={() => setAsked(decision)}
      >
        {decision.verb}
      </button>
      {asked && <Dialog {...asked} onClose={() => setAsked(undefined)} />}
    </>
  )
}

function Dialog(props: Decision & { onClose(): void }): VNode {
  const { verb, question, children, reasonFor = 'the ledger', tone = 'danger', act, onClose } = props
  const dialog = useRef<HTMLDialogElement>(null)
  const reason = useRef<HTMLInputElement>(null)
  const heading = useId()
  const action = useAction()
  useLayoutEffect(() => dialog.current?.showModal(), [])
  const submit = async (event: Event): Promise<void> => {
    event.preventDefault()
    if (await action.run(() => act(reason.current?.value.trim() || undefined))) dialog.current?.close()
  }
  return (
    <dialog ref={dialog} onClose={onClose} aria-labelledby={heading}>
      <form onSubmit={submit}>
        <h2 id={heading}>{question}</h2>
        <p>{children}</p>
        <label>
          Reason, for {reasonFor}
          <input ref={reason} maxLength={500} autocomplete="off" />
        </label>
        <Failure message={action.error} />
        <div class="actions">
          <button type="button" onClick={() => dialog.current?.close()}>
            Cancel
          </button>
          <button type="submit" class={tone} disabled={action.busy}>
            {verb}
          </button>
        </div>
      </form>
    </dialog>
  )
}
