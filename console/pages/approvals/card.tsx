import type { VNode } from 'preact'
import { useContext } from 'preact/hooks'
import type { ApprovalDetails } from '#metegate/api/admin/approval-details'
import { useAction } from '../../action.js'
import { post } from '../../api.js'
import { Confirm } from '../../components/confirm.js'
import { describeOperation, describeRenewal } from '../../components/entry-text.js'
import { Gauges, ProgressBar } from '../../components/gauges.js'
import { Badge, GrantLink, SafeCode, SafeText, Time, TimeLeft } from '../../components/inline.js'
import { JsonView } from '../../components/json-view.js'
import { ErrorNotice, FactList } from '../../components/layout.js'
import { CurrentUser, useHasRole } from '../../current-user.js'
import { amounts, onlySpend } from '../../format.js'
import { href } from '../../router.js'
import { type ApprovalProps, Outcome, Warnings } from './consequences.js'

/** Shows all that an approver needs to decide on one request, with the buttons to do so or else `problem`. */
export function ApprovalCard({ approval, problem }: ApprovalProps & { problem?: string }): VNode {
  const { kind, status, agent, task, args, budget, allowance = '' } = approval
  // The last note of a repeat says what its warning does.
  const notes = approval.repeats && kind === 'call' ? approval.notes.slice(0, -1) : approval.notes
  const headroom = budget?.allowances[allowance]
  const spend = amounts(onlySpend(approval.cost))
  return (
    <article class={`panel card ${status}`}>
      <div class="heading">
        {approval.class && <Badge>{approval.class}</Badge>}
        <Badge>{approval.denial ? 'denied' : status.replace('used', 'approved')}</Badge>
        <span class="actions muted">
          <span>
            <a href={href('approvals', approval.id)}>
              Asked <Time at={approval.asked_at} />
            </a>
            {status === 'pending' && (
              <>
                , lapses in <TimeLeft until={approval.expires_at} />
              </>
            )}
          </span>
        </span>
      </div>
      <h2>
        <strong>
          <SafeText>{agent}</SafeText>
        </strong>{' '}
        <RequestSummary approval={approval} />
        {spend && `, spending ${spend}`}
      </h2>
      <Warnings approval={approval} />
      {args !== undefined && (
        <div class="arguments">
          <h3>{kind === 'contract' ? 'Terms' : 'Arguments'}</h3>
          <JsonView of={args} />
        </div>
      )}
      <FactList
        of={{
          Headers: approval.headers && <JsonView of={approval.headers} />,
          Task: task,
          Workload: approval.workload,
          Purpose: approval.purpose,
          'Agent says': approval.reason,
          Grant: (
            <>
              <GrantLink id={approval.grant} /> profile {approval.profile}
              {allowance && `, allowance ${allowance}`}
            </>
          ),
          Cost: amounts(approval.cost),
          'Also gives': kind === 'call' && describeRenewals(approval),
          'Left now': headroom && <Gauges headroom={{ ...headroom, rate: undefined, in_flight: undefined }} />,
          Note: notes.join(' '),
          Needs: <QuorumProgress approval={approval} />,
        }}
      />
      <div class="decision" aria-live="polite">
        {problem === undefined ? <DecisionControls approval={approval} /> : <ErrorNotice message={problem} />}
      </div>
    </article>
  )
}

/** Completes the sentence that starts with the agent's name. */
function RequestSummary({ approval }: ApprovalProps): VNode {
  const { kind, operation = '', target } = approval
  if (kind === 'renewal') return <>asks for {describeRenewals(approval)}</>
  const verb = operation === 'tools/call' ? 'wants to use the tool' : 'wants to send'
  return (
    <>
      {kind === 'contract' ? `asks for a contract (${operation}) at the site` : verb}{' '}
      <SafeCode>{kind === 'contract' ? target : describeOperation(operation, target)}</SafeCode>
    </>
  )
}

function describeRenewals({ renews = [] }: ApprovalDetails): string {
  const descriptions = renews.map(({ action, allowance }) => describeRenewal(action, allowance))
  return [...new Set(descriptions)].join(' and ')
}

function QuorumProgress({ approval: { needs, approved_by } }: ApprovalProps): VNode {
  return (
    <div class="gauges">
      {needs.map(({ who, votes, quorum }) => (
        <span class="gauge" key={who}>
          <span>
            {who}: <strong>{Math.min(votes, quorum)}</strong> of {quorum}
            {approved_by.length > 0 && ` (${approved_by.join(', ')})`}
          </span>
          {quorum > 1 && <ProgressBar share={votes / quorum} />}
        </span>
      ))}
    </div>
  )
}

/** Shows the Deny and Approve buttons, or else how the request ended or why this user cannot decide here. */
function DecisionControls({ approval }: ApprovalProps): VNode {
  const { id, status, denial, approved_by, budget, kind } = approval
  const user = useContext(CurrentUser)
  const canDecide = useHasRole('approver', 'issuer')
  const action = useAction()
  if (denial !== undefined) {
    return (
      <p>
        Denied by {denial.by}. <SafeText>{denial.reason}</SafeText>
      </p>
    )
  }
  if (status !== 'pending') return <Outcome approval={approval} />
  const hasGrantEnded = budget !== undefined && budget.status !== 'active'
  if (hasGrantEnded) return <p>The grant has ended, so nothing can come of this.</p>
  if (!canDecide || !approval.yours) return <p class="muted">This is for someone else to decide.</p>
  if (user.key !== undefined) {
    return (
      <p>
        Your decisions are signed: <code>metegate approvals approve {id} --key FILE</code>
      </p>
    )
  }
  const label = action.busy ? 'Approving…' : 'Approve'
  const hasVoted = approved_by.includes(user.name)
  return (
    <>
      <ErrorNotice message={action.error} />
      <Confirm verb="Deny" question={`Deny this ${kind}?`} reasonFor="the agent" path={`/v1/approvals/${id}/deny`}>
        One denial settles it. The agent is told not to ask again.
      </Confirm>
      <button
        type="button"
        class="primary"
        disabled={hasVoted || action.busy}
        onClick={() => action.run(() => post(`/v1/approvals/${id}/approve`))}
      >
        {hasVoted ? 'You have approved' : label}
      </button>
    </>
  )
}
