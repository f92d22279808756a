import type { ComponentChildren, VNode } from 'preact'
import { useId, useLayoutEffect, useRef, useState } from 'preact/hooks'
import { useAction } from '../action.js'
import { post } from '../api.js'
import { ErrorNotice } from './layout.js'

interface ConfirmProps {
  /** The label of the button that opens the dialog, and of the one that confirms. */
  verb: string
  question: string
  /** A description of the consequences. */
  children: ComponentChildren
  /** Who will read the reason. */
  reasonFor?: string
  tone?: 'danger' | 'primary'
  hidden?: boolean
  /** On confirmation, `body` and the reason are posted to this route of the admin API. */
  path: string
  body?: object
}

/** A button for an action that must not happen by accident. It opens a dialog that asks first, and takes a reason. */
export function Confirm(props: ConfirmProps): VNode {
  // The dialog keeps the props that it was opened with, so that a refresh of the page cannot change its target.
  const [openedWith, setOpenedWith] = useState<ConfirmProps>()
  const style = props.tone === 'primary' ? '' : 'destructive'
  return (
    <>
      <button type="button" hidden={props.hidden} class={style} onClick={() => setOpenedWith(props)}>
        {props.verb}
      </button>
      {openedWith && <ConfirmDialog {...openedWith} onClose={() => setOpenedWith(undefined)} />}
    </>
  )
}

function ConfirmDialog(props: ConfirmProps & { onClose(): void }): VNode {
  const { verb, question, children, reasonFor = 'the ledger', tone = 'danger', path, body, onClose } = props
  const dialog = useRef<HTMLDialogElement>(null)
  const reasonInput = useRef<HTMLInputElement>(null)
  const headingId = useId()
  const action = useAction()
  useLayoutEffect(() => dialog.current?.showModal(), [])
  const submit = async (event: Event): Promise<void> => {
    event.preventDefault()
    const reason = reasonInput.current?.value.trim() || undefined
    if (await action.run(() => post(path, { ...body, reason }))) dialog.current?.close()
  }
  return (
    <dialog ref={dialog} onClose={onClose} aria-labelledby={headingId}>
      <form onSubmit={submit}>
        <h2 id={headingId}>{question}</h2>
        <p>{children}</p>
        <label>
          Reason, for {reasonFor}
          <input ref={reasonInput} maxLength={500} autocomplete="off" />
        </label>
        <ErrorNotice message={action.error} />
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
