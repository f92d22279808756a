import type { ComponentChildren, VNode } from 'preact'
import { useId, useLayoutEffect, useRef, useState } from 'preact/hooks'
import { useAction } from '../action.js'
import { ApiRefusal, post } from '../api.js'
import { href, navigate } from '../router.js'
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
  /** Inputs to show above the reason. */
  fields?: ComponentChildren
  /** On confirmation, `body` and the reason are posted to this route of the admin API. */
  path: string
  body?: Record<string, unknown> | ((form: FormData) => object)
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
  const { verb, question, children, reasonFor = 'the ledger', tone = 'danger', fields, path, body, onClose } = props
  const dialog = useRef<HTMLDialogElement>(null)
  const reasonInput = useRef<HTMLInputElement>(null)
  const headingId = useId()
  const action = useAction()
  useLayoutEffect(() => dialog.current?.showModal(), [])
  const submit = async (event: Event & { currentTarget: HTMLFormElement }): Promise<void> => {
    event.preventDefault()
    const reason = reasonInput.current?.value.trim() || undefined
    const form = new FormData(event.currentTarget)
    const send = async (): Promise<unknown> =>
      post(path, { ...(typeof body === 'function' ? body(form) : body), reason }).catch(showApproval)
    if (await action.run(send)) dialog.current?.close()
  }
  return (
    <dialog ref={dialog} onClose={onClose} aria-labelledby={headingId}>
      <form onSubmit={submit}>
        <h2 id={headingId}>{question}</h2>
        <p>{children}</p>
        {fields}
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
            {action.busy ? 'Sending…' : verb}
          </button>
        </div>
      </form>
    </dialog>
  )
}

/** An action that needs someone else's vote has not failed. It goes on at its approval's card. */
function showApproval(error: unknown): void {
  if (!(error instanceof ApiRefusal) || error.problem.code !== 'approval_required') throw error
  navigate(href('approvals', error.problem.approval))
}
