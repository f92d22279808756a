// Words what approving a request would lead to, and what it did lead to.
import type { VNode } from 'preact'
import type { ApprovalDetails } from '#metegate/api/admin/approval-details'
import { GrantLink, Time } from '../../components/inline.js'
import { amount, shortTime } from '../../format.js'
import { href } from '../../router.js'

export type ApprovalProps = { approval: ApprovalDetails }

const RESULTS = {
  ok: 'It has gone ahead.',
  running: 'It has gone ahead, and is still running.',
  error: 'It was sent, and the service answered with an error.',
  cut: 'It was sent, and cut off before it finished.',
  broken: 'It was sent, and the reply broke off.',
  not_sent: 'It could not be sent, so nothing was done or charged.',
  unknown: 'It was sent, but nobody knows whether it was carried out.',
}

/** Warns of a call that may be done twice, and before the decision, of one that the budget will not cover. */
export function Warnings({ approval }: ApprovalProps): VNode {
  const { kind, status, earlier, repeats, shortfall } = approval
  return (
    <>
      {earlier && (
        <p class="notice warn">
          <strong>This repeats an earlier attempt.</strong> The same call was sent at <Time at={earlier.time} /> (entry{' '}
          {earlier.draw}) and {earlier.state === 'running' ? 'is still running' : 'nobody knows how it ended'}.
          {status === 'pending' && ' Approving may do it twice.'}
        </p>
      )}
      {repeats && kind === 'call' && !earlier && (
        <p class="notice warn">
          <strong>This repeats a call that was already approved and made.</strong> The same call was asked for at{' '}
          <Time at={repeats.asked_at} />.{status === 'pending' && ' Approving this one does it a second time.'}{' '}
          {repeats.approval && <a href={href('approvals', repeats.approval)}>See what came of the first</a>}
        </p>
      )}
      {shortfall && status === 'pending' && (
        <p class={`notice ${shortfall.others === undefined ? 'bad' : 'warn'}`}>
          <strong>
            {shortfall.others === undefined
              ? 'This will be refused even if it is approved.'
              : 'The budget does not cover this and the other open requests.'}
          </strong>{' '}
          <ShortfallText approval={approval} />
        </p>
      )}
    </>
  )
}

/** Says what came of a request that has all its votes, or that lapsed without them. */
export function Outcome({ approval }: ApprovalProps): VNode {
  const { status, needs, approved_by, outcome, shortfall, budget } = approval
  if (needs.some(({ votes, quorum }) => votes < quorum)) return <p>This lapsed, and nothing came of it.</p>
  const approved = `Approved by ${approved_by.join(', ')}.`
  if (status === 'used') {
    const result = outcome === undefined || outcome.result === 'refused' ? 'ok' : outcome.result
    return (
      <p class={result === 'ok' || result === 'running' ? '' : 'notice warn'}>{`${approved} ${RESULTS[result]}`}</p>
    )
  }
  const refused = outcome && ` The agent tried at ${shortTime(outcome.at)} and was refused, so it has not been done.`
  if (status === 'expired')
    return <p>{`${approved}${refused ?? ''} The approval ended unused, and nothing came of it.`}</p>
  if (budget !== undefined && budget.status !== 'active') {
    return <p>{`${approved}${refused ?? ''} The grant has ended, so nothing can come of it.`}</p>
  }
  if (shortfall === undefined || shortfall.others !== undefined) {
    const next = shortfall ? 'if the agent tries before the others use up the budget' : 'when the agent next tries'
    return <p>{`${approved}${refused ?? ''} It goes ahead ${refused ? 'only if the agent tries again' : next}.`}</p>
  }
  return (
    <p class="notice bad">
      {approved}
      {refused ?? ' It cannot go ahead.'} <ShortfallText approval={approval} />
    </p>
  )
}

function ShortfallText({ approval: { shortfall, grant } }: ApprovalProps): VNode | null {
  if (shortfall === undefined) return null
  const { kind, unit, left, needed, others, allowance } = shortfall
  const holder = (
    <GrantLink id={shortfall.grant}>{shortfall.grant === grant ? 'its grant' : 'a parent grant'}</GrantLink>
  )
  return (
    <>
      It needs {amount(unit, needed)}, and {kind === 'allow' && `the allowance ${allowance} of `}
      {kind === 'pool' ? 'the shared pool' : holder} has {amount(unit, left)} left.
      {others !== undefined && ` Other requests that are waiting or approved need ${amount(unit, others)}.`}
    </>
  )
}
