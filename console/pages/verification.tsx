import type { VNode } from 'preact'
import type { Verified } from '#metegate/monitor/verifier'
import type { Progress } from '#metegate/store/ledger/verify'
import { post } from '../api.js'
import { fullTime, number, percent } from '../format.js'
import { useAction, useLive } from '../live.js'
import { Failure } from '../parts/layout.js'
import { Text } from '../parts/text.js'

export function Verification(): VNode | null {
  const { data } = useLive<{ last?: Verified; running?: Progress }>('/v1/ledger/verification')
  const action = useAction()
  if (data === undefined) return <p class="notice verification" />
  const { last, running } = data
  const tone = last?.ok ? 'good' : 'bad'
  return (
    <>
      <p class={`notice verification ${last === undefined ? '' : tone}`}>
        <span role="status">
          {last === undefined ? 'The ledger has not been verified yet.' : <Result last={last} />}
        </span>
        <button
          type="button"
          class="plain"
          disabled={action.busy || running !== undefined}
          onClick={() => action.run(() => post('/v1/ledger/verify'))}
        >
          {running === undefined ? 'Verify now' : `Verifying… ${percent(running.done / running.total || 0)}`}
        </button>
      </p>
      <Failure message={action.error} />
    </>
  )
}

function Result({ last: { problem, entries, checkpointed, at, by } }: { last: Verified }): VNode {
  const when = `${fullTime(at)}, by ${by}`
  if (problem !== undefined) {
    return (
      <>
        <strong>The ledger did not verify</strong> ({when}): <Text>{problem}</Text>.
      </>
    )
  }
  return (
    <>
      <strong>Verified</strong> {when}: all {number(entries)} entries were as written, and every balance agreed.
      {!checkpointed && ' There was no checkpoint to hold it against.'}
    </>
  )
}
