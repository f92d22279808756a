// The actions that give a grant more budget or more time, and the panel that says which of them it needs.
import type { VNode } from 'preact'
import { useRef } from 'preact/hooks'
import type { Shortage } from '#metegate/api/admin/shortages'
import type { Budget } from '#metegate/grants/budget'
import { exceeds } from '#metegate/grants/meters/amount'
import type { Limit } from '#metegate/grants/shortages'
import { Confirm } from '../../components/confirm.js'
import { GrantLink, SafeText } from '../../components/inline.js'
import { useHasRole } from '../../current-user.js'
import { amount, duration, fullTime, quantity } from '../../format.js'

/** Says which meters stop a grant, and offers for each the one action that cures it. */
export function ShortageList({ grant, shortages }: { grant: Budget; shortages: Shortage[] }): VNode | null {
  const section = useRef<HTMLElement>(null)
  const shown = useRef(shortages)
  // A rate or a slot may come free at any moment, and its row would take an open dialog with it.
  if (!section.current?.querySelector('dialog[open]')) shown.current = shortages
  if (shown.current.length === 0) return null
  return (
    <section ref={section} class="notice warn shortages" aria-label="In the way">
      {shown.current.map((shortage) => (
        <div class="heading" key={`${shortage.grant} ${shortage.meter}`}>
          <p>
            <strong>{isPace(shortage) || Number(shortage.left) > 0 ? 'A call was refused.' : 'Run out.'}</strong>{' '}
            <MeterOwner grant={grant} shortage={shortage} /> {describeState(shortage)} {adviceOn(shortage)}
          </p>
          <div class="actions">
            <ShortageAction shortage={shortage} />
          </div>
        </div>
      ))}
    </section>
  )
}

function MeterOwner({ grant, shortage }: { grant: Budget; shortage: Shortage }): VNode {
  const { kind, allowance, grant: owner, agent } = shortage
  if (kind === 'pool') return <>The pool that all grants of {grant.profile} share</>
  if (kind === 'workload') return <>The limit that all contracts of this workload share</>
  const meter = kind === 'allow' ? `The allowance ${allowance}` : 'The limit'
  if (owner === grant.id) return <>{meter} of this grant</>
  return (
    <>
      {meter} of its ancestor{' '}
      <GrantLink id={owner}>
        <SafeText>{agent}</SafeText>
      </GrantLink>
    </>
  )
}

/** Whether the limit is a rate or a concurrency, which come free again by themselves. */
function isPace({ unit }: Limit): boolean {
  return unit === 'rate' || unit === 'in_flight'
}

/** Whether a call needed more than the whole limit, so that a refill or a new window would not help it. */
function isTooSmall({ needed = 0, limit }: Shortage): boolean {
  return exceeds(needed, limit)
}

function describeLimit({ unit, limit, per_seconds }: Limit): string {
  if (per_seconds !== undefined) return `${amount('calls', limit)} in ${duration(per_seconds * 1000)}`
  return unit === 'in_flight' ? `${amount('calls', limit)} at once` : amount(unit, limit)
}

function describeState(shortage: Shortage): string {
  const { unit, left, needed } = shortage
  if (isPace(shortage)) return `allows ${describeLimit(shortage)}, and is full for now.`
  const state = `has ${quantity(unit, left)} of ${describeLimit(shortage)} left`
  if (needed === undefined || Number(left) === 0) return `${state}.`
  return `${state}, and the call needed ${unit === 'bytes' ? 'at least ' : ''}${amount(unit, needed)}.`
}

/** Says what can be done about a meter that the console has no action for. */
function adviceOn(shortage: Shortage): string | undefined {
  const { kind, resets_at } = shortage
  if (kind === 'pool') {
    const reset = resets_at && !isPace(shortage) ? `It resets at ${fullTime(resets_at)}. ` : ''
    return `${reset}Only the config can raise it.`
  }
  if (kind !== 'allow' || isRefillable(shortage)) return undefined
  return 'A refill cannot help. Only a new grant can have a larger allowance.'
}

function isRefillable(shortage: Shortage): boolean {
  return shortage.kind === 'allow' && !isPace(shortage) && !isTooSmall(shortage)
}

function ShortageAction({ shortage }: { shortage: Shortage }): VNode | null {
  const { kind, grant = '', agent = '', allowance = '' } = shortage
  if (kind === 'limits') return <RaiseButton id={grant} agent={agent} limits={[shortage]} verb="Raise this limit" />
  return isRefillable(shortage) ? <RenewButton id={grant} agent={agent} allowance={allowance} action="refill" /> : null
}

interface RaiseProps {
  id: string
  agent: string
  /** The limits that the dialog offers, as they are now. */
  limits: Limit[]
  verb?: string
}

/** Writes a limit as the config and the admin API take it. */
function limitText({ limit, per_seconds }: Limit): string {
  return per_seconds === undefined ? String(limit) : `${limit}/${per_seconds}s`
}

export function RaiseButton({ id, agent, limits, verb = 'Raise' }: RaiseProps): VNode | null {
  if (!useHasRole('operator') || limits.length === 0) return null
  const fields = limits.map((one) => (
    <label key={one.unit}>
      New limit on {one.unit === 'in_flight' ? 'calls at once' : one.unit} (now {describeLimit(one)})
      <input name={`limit ${one.unit}`} defaultValue={limitText(one)} autocomplete="off" required />
    </label>
  ))
  const body = (form: FormData): object => {
    const typed = ({ unit }: Limit): string => String(form.get(`limit ${unit}`)).trim()
    const changed = limits.filter((one) => typed(one) !== limitText(one))
    if (changed.length === 0) throw new Error('Enter a higher limit.')
    // A count is a number, and an amount of spend is a decimal string.
    const fieldsOf = (type: 'number' | 'string'): object =>
      Object.fromEntries(changed.filter(({ limit }) => typeof limit === type).map((one) => [one.unit, typed(one)]))
    return { limits: { ...fieldsOf('number'), spend: fieldsOf('string') } }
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
