import type { VNode } from 'preact'
import { useContext } from 'preact/hooks'
import type { ApprovalView } from '#metegate/api/views'
import { post } from '../api.js'
import { amounts, spendIn } from '../format.js'
import { useAction } from '../live.js'
import { Bar, Gauges } from '../parts/bars.js'
import { Confirm } from '../parts/confirm.js'
import { Facts, Failure } from '../parts/layout.js'
import { Badge, Code, GrantLink, Text, Time, TimeLeft } from '../parts/text.js'
import { Values } from '../parts/values.js'
import { Me, useMay } from '../user.js'

type Props = { approval: ApprovalView }

export function ApprovalCard({ approval }: Props): VNode {
  const { kind, status, agent, task, args, earlier, budget, allowance = '', notes } = approval
  const room = budget?.allowances[allowance]
  const spend = amounts(spendIn(approval.cost))
  return (
    <article class={`panel card ${status}`}>
      <div class="heading">
        {approval.class && <Badge>{approval.class}</Badge>}
        <Badge>{status === 'used' ? 'approved' : status}</Badge>
        <span class="actions muted">
          <span>
            Asked <Time at={approval.asked_at} />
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
          <Text>{agent}</Text>
        </strong>{' '}
        <Wish approval={approval} />
        {spend && `, spending ${spend}`}
      </h2>
      {earlier && (
        <p class="notice warn">
          <strong>This repeats an earlier attempt.</strong> The same call was sent at <Time at={earlier.time} /> (entry{' '}
          {earlier.draw}) and {earlier.state === 'running' ? 'is still running' : 'nobody knows how it ended'}.
          Approving may do it twice.
        </p>
      )}
      {args !== undefined && (
        <div class="arguments">
          <h3>{kind === 'contract' ? 'Terms' : 'Arguments'}</h3>
          <Values of={args} />
        </div>
      )}
      <Facts
        of={{
          Headers: approval.headers && <Values of={approval.headers} />,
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
          'Also gives': kind === 'call' && renewalsIn(approval),
          'Left now': room && <Gauges room={{ ...room, rate: undefined, in_flight: undefined }} />,
          Note: notes.join(' '),
          Needs: <Quorum approval={approval} />,
        }}
      />
      <div class="decision" aria-live="polite">
        <Decision approval={approval} />
      </div>
    </article>
  )
}

function Wish({ approval }: Props): VNode {
  const { kind, operation = '', target } = approval
  if (kind === 'renewal') return <>asks for {renewalsIn(approval)}</>
  const verb = operation === 'tools/call' ? 'wants to use the tool' : 'wants to send'
  return (
    <>
      {kind === 'contract' ? `asks for a contract (${operation}) at the site` : verb}{' '}
      <Code>{kind === 'contract' || operation === 'tools/call' ? target : `${operation} ${target}`}</Code>
    </>
  )
}

function renewalsIn({ renews = [] }: ApprovalView): string {
  const each = renews.map(
    ({ action, allowance }) => `${action === 'extend' ? 'more time' : 'a fresh quota'} for ${allowance}`,
  )
  return [...new Set(each)].join(' and ')
}

function Quorum({ approval: { needs, approved_by } }: Props): VNode {
  return (
    <div class="gauges">
      {needs.map(({ who, votes, quorum }) => (
        <span class="gauge" key={who}>
          <span>
            {who}: <strong>{Math.min(votes, quorum)}</strong> of {quorum}
            {approved_by.length > 0 && ` (${approved_by.join(', ')})`}
          </span>
          {quorum > 1 && <Bar share={votes / quorum} />}
        </span>
      ))}
    </div>
  )
}

function Decision({ approval }: Props): VNode {
  const { id, status, denial, approved_by, budget, kind } = approval
  const me = useContext(Me)
  const decides = useMay('approver', 'issuer')
  const action = useAction()
  if (denial !== undefined) {
    return (
      <p>
        Denied by {denial.by}. <Text>{denial.reason}</Text>
      </p>
    )
  }
  if (status === 'expired') return <p>This lapsed, and nothing came of it.</p>
  if (status !== 'pending') {
    const then = status === 'used' ? 'It has gone ahead.' : 'It goes ahead when the agent next tries.'
    return <p>{`Approved by ${approved_by.join(', ')}. ${then}`}</p>
  }
  if (budget !== undefined && budget.status !== 'active')
    return <p>The grant has ended, so nothing can come of this.</p>
  if (!decides || !approval.yours) return <p class="muted">This is for someone else to decide.</p>
  if (me.key !== undefined) {
    return (
      <p>
        Your decisions are signed: <code>metegate approvals approve {id} --key FILE</code>
      </p>
    )
  }
  const voted = approved_by.includes(me.name)
  return (
    <>
      <Failure message={action.error} />
      <Confirm
        verb="Deny"
        question={`Deny this ${kind}?`}
        reasonFor="the agent"
        act={(reason) => post(`/v1/approvals/${id}/deny`, { reason })}
      >
        One denial settles it. The agent is told not to ask again.
      </Confirm>
      <button
        type="button"
        class="primary"
        disabled={voted || action.busy}
        onClick={() => action.run(() => post(`/v1/approvals/${id}/approve`))}
      >
        {voted ? 'You have approved' : 'Approve'}
      </button>
    </>
  )
}
