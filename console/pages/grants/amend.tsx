// The actions that give a grant more budget or more time, and the panel that says which of them it needs.
import type { VNode } from 'preact'
import type { Shortage } from '#metegate/api/admin/shortages'
import type { Budget } from '#metegate/grants/budget'
import type { Amounts } from '#metegate/grants/meters/amount'
import { COUNT_UNITS } from '#metegate/grants/meters/meter'
import { Confirm } from '../../components/confirm.js'
import { GrantLink, SafeText } from '../../components/inline.js'
import { useHasRole } from '../../current-user.js'
import { amount, fullTime, quantity } from '../../format.js'

/** Says which meters stop a grant, and offers for each the one action that cures it. */
export function ShortageList({ grant, shortages }: { grant: Budget; shortages: Shortage[] }): VNode | null {
  if (shortages.length === 0) return null
  return (
    <section class="notice warn shortages" aria-label="In the way">
      {shortages.map((shortage) => (
        <div class="heading" key={`${shortage.grant} ${shortage.meter}`}>
          <p>
            <ShortageText grant={grant} shortage={shortage} />
          </p>
          <div class="actions">
            <ShortageAction shortage={shortage} />
          </div>
        </div>
      ))}
    </section>
  )
}

function ShortageText({ grant, shortage }: { grant: Budget; shortage: Shortage }): VNode {
  const { kind, allowance, unit, limit, left, resets_at } = shortage
  const state = ` has ${quantity(unit, left)} of ${amount(unit, limit)} left.`
  const parent = (
    <GrantLink id={shortage.grant}>
      <SafeText>{shortage.agent}</SafeText>
    </GrantLink>
  )
  return (
    <>
      <strong>{Number(left) > 0 ? 'A call was refused.' : 'Run out.'}</strong>{' '}
      {kind === 'pool' ? `The pool that all grants of ${grant.profile} share` : 'The '}
      {kind !== 'pool' && (
        <>
          {kind === 'allow' ? `allowance ${allowance}` : 'limit'} of{' '}
          {shortage.grant === grant.id ? 'this grant' : <>its ancestor {parent}</>}
        </>
      )}
      {state}
      {kind === 'pool' && ` ${resets_at ? `It resets at ${fullTime(resets_at)}. ` : ''}Only the config can raise it.`}
    </>
  )
}

function ShortageAction({
  shortage: { kind, grant, agent = '', allowance, unit, limit },
}: {
  shortage: Shortage
}): VNode | null {
  if (grant === undefined) return null
  if (kind === 'limits')
    return <RaiseButton id={grant} agent={agent} limits={{ [unit]: limit }} verb="Raise this limit" />
  return <RenewButton id={grant} agent={agent} allowance={allowance ?? ''} action="refill" />
}

interface RaiseProps {
  id: string
  agent: string
  /** The totals that the dialog offers, as they are now. */
  limits: Amounts
  /** The dialog also offers the limits on rate and concurrency that this has. */
  pace?: Pick<Budget['limits'], 'rate' | 'in_flight'>
  verb?: string
}

export function RaiseButton({ id, agent, limits, pace, verb = 'Raise' }: RaiseProps): VNode | null {
  const current = new Map(Object.entries(limits).map(([unit, limit]) => [unit, String(limit)]))
  if (pace?.rate) current.set('rate', `${pace.rate.limit}/${pace.rate.per_seconds}s`)
  if (pace?.in_flight) current.set('in_flight', String(pace.in_flight.limit))
  if (!useHasRole('operator') || current.size === 0) return null
  const fields = [...current].map(([name, value]) => (
    <label key={name}>
      New limit: {name === 'in_flight' ? 'calls at once' : name} (now {value})
      <input name={`limit ${name}`} defaultValue={value} autocomplete="off" required />
    </label>
  ))
  const body = (form: FormData): object => {
    const typed = [...current.keys()].map((name) => [name, String(form.get(`limit ${name}`)).trim()] as const)
    const changed = typed.filter(([name, value]) => value !== current.get(name))
    if (changed.length === 0) throw new Error('Enter a higher limit.')
    const isMeter = ([name]: readonly [string, string]): boolean => [...COUNT_UNITS, 'rate', 'in_flight'].includes(name)
    const spend = Object.fromEntries(changed.filter((field) => !isMeter(field)))
    return { limits: { ...Object.fromEntries(changed.filter(isMeter)), spend } }
  }
  return (
    <Confirm
      verb={verb}
      tone="primary"
      question="Raise the limits?"
      path={`/v1/grants/${id}/raise`}
      fields={fields}
      body={body}
    >
      These are the limits of <SafeText>{agent}</SafeText> for its whole life, with all that it delegates. What it has
      used still counts, and a limit cannot be lowered again.
    </Confirm>
  )
}

export function ExtendButton({ grant }: { grant: Budget }): VNode | null {
  if (!useHasRole('operator')) return null
  const field = (
    <label>
      More time, such as 30m, 2h or 1d
      <input name="extend" defaultValue="1h" autocomplete="off" required />
    </label>
  )
  return (
    <Confirm
      verb="Extend"
      tone="primary"
      question="Give this grant more time?"
      path={`/v1/grants/${grant.id}/raise`}
      fields={field}
      body={(form) => ({ extend: form.get('extend'), ancestors: true })}
    >
      It now ends at {fullTime(grant.expires_at)}. The grants that it has delegated keep their own ends.
      {grant.parent && ' A grant cannot outlive its ancestors, so any that would end sooner are extended too.'}
    </Confirm>
  )
}

interface RenewProps {
  id: string
  agent: string
  allowance: string
  action: 'refill' | 'extend'
}

export function RenewButton({ id, agent, allowance, action }: RenewProps): VNode | null {
  if (!useHasRole('issuer', 'approver')) return null
  return (
    <Confirm
      verb={`${action === 'refill' ? 'Refill' : 'Extend'} ${allowance}`}
      tone="primary"
      question={`Give ${allowance} ${action === 'refill' ? 'a fresh quota' : 'more time'}?`}
      reasonFor="the ledger and any other approvers"
      path={`/v1/grants/${id}/renew`}
      body={{ allowance, action }}
    >
      This renews the allowance of <SafeText>{agent}</SafeText>, whose limits still apply. It counts as your vote. If
      the rule needs someone else's, they are asked.
    </Confirm>
  )
}
