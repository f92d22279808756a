import type { VNode } from 'preact'
import { useContext } from 'preact/hooks'
import { Team } from '#metegate/auth/team'
import type { Verified } from '#metegate/monitor/verifier'
import type { Progress } from '#metegate/store/ledger/verify'
import { useAction } from '../../action.js'
import { post } from '../../api.js'
import { SafeText } from '../../components/inline.js'
import { ErrorNotice, TextButton } from '../../components/layout.js'
import { CurrentUser } from '../../current-user.js'
import { fullTime, number, percent } from '../../format.js'
import { usePolled } from '../../polling.js'

/** Shows how the ledger's last verification ended, with a button that starts another. */
export function VerificationStatus(): VNode | null {
  // A verification covers every team's entries, so it is not for a user who may see only some.
  const { isLimited } = new Team(useContext(CurrentUser), ['auditor'])
  const { data } = usePolled<{ last?: Verified; running?: Progress }>(isLimited ? undefined : '/v1/ledger/verification')
  const action = useAction()
  if (isLimited) return null
  if (data === undefined) return <p class="notice verification" />
  const { last, running } = data
  const verify = () => action.run(() => post('/v1/ledger/verify', {}, { signal: null }))
  const tone = last?.ok ? 'good' : 'bad'
  return (
    <>
      <p class={`notice verification ${last === undefined ? '' : tone}`}>
        <span role="status">
          {last === undefined ? 'The ledger has not been verified yet.' : <VerificationOutcome last={last} />}
        </span>
        <TextButton disabled={action.busy || running !== undefined} onClick={verify}>
          {running === undefined ? 'Verify now' : `Verifying… ${percent(running.done / running.total || 0)}`}
        </TextButton>
      </p>
      <ErrorNotice message={action.error} />
    </>
  )
}

function VerificationOutcome({
  last: { problem, entries, archived, checkpointed, at, by },
}: {
  last: Verified
}): VNode {
  const when = `${fullTime(at)}, by ${by}`
  if (problem !== undefined) {
    return (
      <>
        <strong>The ledger did not verify</strong> ({when}): <SafeText>{problem}</SafeText>.
      </>
    )
  }
  return (
    <>
      <strong>Verified</strong> {when}: all {number(entries)} entries were as written, and every balance agreed.
      {archived > 0 && ` The ${number(archived)} archived entries were not read, but only their signed sums.`}
      {!checkpointed && ' There was no checkpoint to hold it against.'}
    </>
  )
}
