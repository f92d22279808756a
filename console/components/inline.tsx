// Components that appear within a line of text.
import type { ComponentChildren, VNode } from 'preact'
import type { Query } from '../api.js'
import { useHasRole } from '../current-user.js'
import { duration, fullTime, shortId, shortTime } from '../format.js'
import { href, ledgerHref } from '../router.js'

/**
 * Matches a character that is invisible or that reorders the text around it. Newlines and tabs are allowed, and so are
 * joiners and variation selectors after a non-ASCII character, because some scripts and emoji need them.
 */
const INVISIBLE = /((?![\n\t]|(?<=[^\p{ASCII}\p{DI}]\ufe0f?)(?:\u200c|\u200d|\ufe0f))[\p{Cc}\p{Cf}\p{DI}\p{Zl}\p{Zp}])/u

/** Shows untrusted text. Its direction is isolated from the page, and invisible characters appear as code points. */
export function SafeText({ children = '' }: { children?: string }): VNode {
  const parts = children.split(INVISIBLE).map((part, index) => {
    // `split` puts each captured character at an odd index.
    if (index % 2 === 0) return part
    return <mark key={index}>U+{part.codePointAt(0)?.toString(16).toUpperCase().padStart(4, '0')}</mark>
  })
  return <bdi>{parts}</bdi>
}

/** Shows untrusted text in a monospace font. */
export function SafeCode({ children }: { children?: string }): VNode {
  return (
    <code>
      <SafeText>{children}</SafeText>
    </code>
  )
}

type BadgeTone = 'good' | 'warn' | 'bad' | 'neutral'

const BADGE_TONES: Record<string, BadgeTone> = {
  ...{ active: 'good', open: 'good', approved: 'good', ok: 'good', approve: 'good' },
  ...{ pending: 'warn', held: 'warn', resuming: 'warn', write: 'warn', ask: 'warn', unknown: 'warn', run_out: 'warn' },
  ...{ revoked: 'bad', denied: 'bad', closed: 'bad', irreversible: 'bad', refuse: 'bad', revoke: 'bad', deny: 'bad' },
}

/** Shows a status, a class or an event in its colour. The word must be the gateway's own, since it is not isolated. */
export function Badge({ children, tone }: { children: string; tone?: BadgeTone }): VNode {
  return <span class={`badge ${tone ?? BADGE_TONES[children] ?? 'neutral'}`}>{children.replaceAll('_', ' ')}</span>
}

/** Shows a time, or `label` in its place, with the full date as a tooltip. */
export function Time({ at, label = shortTime(at) }: { at: string; label?: string }): VNode {
  return (
    <time dateTime={at} title={fullTime(at)}>
      {label}
    </time>
  )
}

export function TimeLeft({ until }: { until: string }): VNode {
  return <Time at={until} label={duration(Date.parse(until) - Date.now())} />
}

/** Links to a grant's page if the user may open it. The default label is the shortened id. */
export function GrantLink({ id, children }: { id?: string; children?: ComponentChildren }): VNode {
  const label = children ?? (id && <code title={id}>{shortId(id)}</code>)
  const isLink = useHasRole('issuer', 'auditor') && id !== undefined
  return isLink ? <a href={href('grants', id)}>{label}</a> : <span>{label}</span>
}

/** Shows the agent that holds a grant, and then its task. */
export function GrantHolder({ grant, agent, task }: { grant?: string; agent?: string; task?: string }): VNode {
  if (agent === undefined) return <span class="muted">No valid token</span>
  return (
    <span class="holder">
      <GrantLink id={grant}>
        <SafeText>{agent}</SafeText>
      </GrantLink>{' '}
      <span class="muted">
        <SafeText>{task}</SafeText>
      </span>
    </span>
  )
}

export function LedgerLink({ filter }: { filter: Query }): VNode {
  return <a href={ledgerHref(filter)}>Open in the ledger</a>
}
