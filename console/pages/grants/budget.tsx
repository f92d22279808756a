import type { VNode } from 'preact'
import type { AllowanceBudget, Budget, Headroom } from '#metegate/grants/budget'
import type { Scope } from '#metegate/grants/scope/scope'
import { Gauges } from '../../components/gauges.js'
import { Badge, GrantLink, SafeCode, SafeText } from '../../components/inline.js'
import { FactList, Panel } from '../../components/layout.js'
import { amounts, duration, fullTime } from '../../format.js'
import { RenewButton } from './amend.js'

/** The panel shows at most this many allowances, to keep the page responsive. The value is a round guess. */
const MAX_ALLOWANCES = 200

type BudgetProps = { grant: Budget }

/** Shows a grant's details, limits and allowances. */
export function GrantBudget({ grant }: BudgetProps): VNode {
  return (
    <>
      <div class="columns">
        <Panel title="Grant">
          <GrantFacts grant={grant} />
        </Panel>
        <LimitsPanel grant={grant} />
      </div>
      <AllowancesPanel grant={grant} />
    </>
  )
}

function GrantFacts({ grant }: BudgetProps): VNode {
  const { revoked, status } = grant
  const left = status === 'active' ? `${duration(grant.seconds_left * 1000)} left, until ` : ''
  return (
    <FactList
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

function LimitsPanel({ grant: { limits, pool } }: BudgetProps): VNode {
  const ownLimits = pool === undefined ? limits : withoutSharedMeters(pool, limits)
  return (
    <Panel title="Limits" aside={<span class="muted">For its whole life, with all that it delegates</span>}>
      <FactList
        of={{
          Used: amounts(limits.used) || 'Nothing yet',
          Left: <Gauges headroom={ownLimits} emptyText={pool ? "Only the pool's limits" : 'No limit'} />,
          'Shared pool': pool && <Gauges headroom={pool} />,
          'Pool resets': pool?.resets_at && fullTime(pool.resets_at),
        }}
      />
    </Panel>
  )
}

function AllowancesPanel({ grant }: BudgetProps): VNode {
  const all = Object.entries(grant.allowances)
  const isUsed = ([, { used }]: [string, AllowanceBudget]): number => Number(Object.keys(used).length > 0)
  if (all.length > MAX_ALLOWANCES) all.sort((a, b) => isUsed(b) - isUsed(a))
  const shown = all.slice(0, MAX_ALLOWANCES)
  const { remaining, rate, in_flight } = grant.limits
  const hasLimits = Object.keys(remaining).length > 0 || (rate ?? in_flight) !== undefined
  return (
    <Panel title="Allowances">
      <ul class="allowances">
        {shown.map(([name, allowance]) => (
          <li key={name}>
            <div>
              <strong>{name}</strong> <Badge>{allowance.class}</Badge>
              <ScopeLine scope={allowance.scope} />
              {allowance.within && <ScopeLine scope={allowance.within} prefix="only within" />}
            </div>
            <Gauges
              headroom={withoutSharedMeters(grant.limits, allowance)}
              emptyText={hasLimits ? 'Only the limits above' : 'No limit'}
            />
            <div class="muted">
              {grant.status === 'active' && <p>{describeLifetime(allowance, grant)}</p>}
              {allowance.needs.approve !== 'nothing' && (
                <p>
                  Each call needs <SafeText>{allowance.needs.approve}</SafeText>
                </p>
              )}
              <p>
                A refill needs <SafeText>{allowance.needs.refill}</SafeText>
              </p>
              {grant.status === 'active' && <RenewButtons grant={grant} name={name} allowance={allowance} />}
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

/** Offers an early refill, and more time. A spent quota may be an ancestor's, so `ShortageList` offers that refill. */
function RenewButtons({ grant, name, allowance }: BudgetProps & { name: string; allowance: AllowanceBudget }): VNode {
  const target = { id: grant.id, agent: grant.agent, allowance: name }
  const units = Object.keys(withoutSharedMeters(grant.limits, allowance).remaining)
  const isPartlyUsed = units.some((unit) => Number(allowance.used[unit]) > 0)
  const isSpent = units.some((unit) => Number(allowance.remaining[unit]) === 0)
  return (
    <div class="renewals">
      {isPartlyUsed && !isSpent && <RenewButton {...target} action="refill" />}
      {allowance.seconds_left === 0 && <RenewButton {...target} action="extend" />}
    </div>
  )
}

/** Returns `inner` without the meters that equal those of `outer`, which the page shows already. */
function withoutSharedMeters(outer: Headroom, inner: Headroom): Headroom {
  const own = Object.entries(inner.remaining).filter(
    ([unit, left]) => left !== outer.remaining[unit] || inner.of[unit] !== outer.of[unit],
  )
  return {
    ...inner,
    remaining: Object.fromEntries(own),
    rate: JSON.stringify(inner.rate) === JSON.stringify(outer.rate) ? undefined : inner.rate,
    in_flight: inner.in_flight?.limit === outer.in_flight?.limit ? undefined : inner.in_flight,
  }
}

function describeLifetime({ seconds_left, needs }: AllowanceBudget, grant: Budget): string {
  if (seconds_left >= grant.seconds_left) return 'Lasts as long as the grant'
  return `${seconds_left > 0 ? `${duration(seconds_left * 1000)} left` : 'Lapsed'}; more time needs ${needs.extend}`
}

function ScopeLine({ scope, prefix }: { scope: Scope; prefix?: string }): VNode {
  return (
    <p>
      {prefix && `${prefix} `}
      {Object.entries(scope).map(([key, value]) => (
        <span key={key}>
          <span class="muted">{key}</span> <SafeCode>{[value].flat().join(', ')}</SafeCode>{' '}
        </span>
      ))}
    </p>
  )
}
