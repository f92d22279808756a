// What the page of a grant and its statement both show.
import type { VNode } from 'preact'
import type { AllowanceBudget, Budget, Headroom } from '#metegate/grants/budget'
import type { Scope } from '#metegate/grants/scope/scope'
import { amounts, fullTime, span } from '../format.js'
import { Gauges } from '../parts/bars.js'
import { Facts, Panel } from '../parts/layout.js'
import { Badge, Code, GrantLink, Text } from '../parts/text.js'

const MAX_ALLOWANCES = 200

type Props = { grant: Budget }

export function Standing({ grant }: Props): VNode {
  return (
    <>
      <div class="columns">
        <Panel title="Grant">
          <GrantFacts grant={grant} />
        </Panel>
        <Limits grant={grant} />
      </div>
      <Allowances grant={grant} />
    </>
  )
}

function GrantFacts({ grant }: Props): VNode {
  const { revoked, status } = grant
  const left = status === 'active' ? `${span(grant.seconds_left * 1000)} left, until ` : ''
  return (
    <Facts
      of={{
        Task: grant.task,
        Purpose: grant.purpose,
        Profile: grant.profile,
        Site: grant.site,
        Workload: grant.workload,
        Subject: grant.subject,
        Id: <code>{grant.id}</code>,
        Parent: grant.parent && <GrantLink id={grant.parent} />,
        Issued: fullTime(grant.issued_at),
        [status === 'expired' ? 'Ended' : 'Time']: revoked === undefined && left + fullTime(grant.expires_at),
        Revoked: revoked && `${fullTime(revoked.at)} by ${revoked.by}`,
        Reason: revoked?.reason,
      }}
    />
  )
}

function Limits({ grant: { limits, pool } }: Props): VNode {
  return (
    <Panel title="Limits" aside={<span class="muted">For its whole life, with all that it delegates</span>}>
      <Facts
        of={{
          Used: amounts(limits.used) || 'Nothing yet',
          Left: <Gauges room={pool === undefined ? limits : beyond(pool, limits)} otherwise="Only the pool's limits" />,
          'Shared pool': pool && <Gauges room={pool} />,
          'Pool resets': pool?.resets_at && fullTime(pool.resets_at),
        }}
      />
    </Panel>
  )
}

function Allowances({ grant }: Props): VNode {
  const all = Object.entries(grant.allowances)
  const isUsed = ([, { used }]: [string, AllowanceBudget]): number => Number(Object.keys(used).length > 0)
  const shown =
    all.length > MAX_ALLOWANCES ? all.toSorted((a, b) => isUsed(b) - isUsed(a)).slice(0, MAX_ALLOWANCES) : all
  return (
    <Panel title="Allowances">
      <ul class="allowances">
        {shown.map(([name, allowance]) => (
          <li key={name}>
            <div>
              <strong>{name}</strong> <Badge>{allowance.class}</Badge>
              <ScopeLine scope={allowance.scope} />
              {allowance.within && <ScopeLine scope={allowance.within} lead="only within" />}
            </div>
            <Gauges room={beyond(grant.limits, allowance)} otherwise="Only the limits above" />
            <div class="muted">
              {grant.status === 'active' && <p>{timeOf(allowance, grant)}</p>}
              {allowance.needs.approve !== 'nothing' && <Need what="Each call" who={allowance.needs.approve} />}
              <Need what="A refill" who={allowance.needs.refill} />
            </div>
          </li>
        ))}
      </ul>
      {all.length === 0 && <p class="muted">It has none, so it can do nothing.</p>}
      {shown.length < all.length && (
        <p class="muted">And {all.length - shown.length} more, those in use being shown first.</p>
      )}
    </Panel>
  )
}

/** Leaves out the meters that are those of `outer`, which is shown already. */
function beyond(outer: Headroom, room: Headroom): Headroom {
  const own = Object.entries(room.remaining).filter(
    ([unit, left]) => left !== outer.remaining[unit] || room.of[unit] !== outer.of[unit],
  )
  return {
    ...room,
    remaining: Object.fromEntries(own),
    rate: JSON.stringify(room.rate) === JSON.stringify(outer.rate) ? undefined : room.rate,
    in_flight: room.in_flight?.limit === outer.in_flight?.limit ? undefined : room.in_flight,
  }
}

function timeOf({ seconds_left, needs }: AllowanceBudget, grant: Budget): string {
  if (seconds_left >= grant.seconds_left) return 'Lasts as long as the grant'
  return `${seconds_left > 0 ? `${span(seconds_left * 1000)} left` : 'Lapsed'}; more time needs ${needs.extend}`
}

function Need({ what, who }: { what: string; who: string }): VNode {
  return (
    <p>
      {what} needs <Text>{who}</Text>
    </p>
  )
}

function ScopeLine({ scope, lead }: { scope: Scope; lead?: string }): VNode {
  return (
    <p class="scope">
      {lead && `${lead} `}
      {Object.entries(scope).map(([key, value]) => (
        <span key={key}>
          <span class="muted">{key}</span> <Code>{[value].flat().join(', ')}</Code>{' '}
        </span>
      ))}
    </p>
  )
}
