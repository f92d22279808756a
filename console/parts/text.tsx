// Small things that stand in a line of text.
import type { ComponentChildren, VNode } from 'preact'
import { clock, fullTime, shortId, span } from '../format.js'
import { href } from '../place.js'
import { useMay } from '../user.js'

/** What would not be seen, or would reorder what is. Joiners and selectors are left to the scripts that need them. */
const UNSEEN = /((?![\n\t]|(?<=[^\p{ASCII}\p{DI}]\ufe0f?)(?:\u200c|\u200d|\ufe0f))[\p{Cc}\p{Cf}\p{DI}\p{Zl}\p{Zp}])/u

/** Words that someone else wrote. They are isolated from ours, and nothing in them is hidden. */
export function Text({ children = '' }: { children?: string }): VNode {
  const parts = children.split(UNSEEN).map((part, index) => {
    if (index % 2 === 0) return part
    return <mark key={index}>U+{part.codePointAt(0)?.toString(16).toUpperCase().padStart(4, '0')}</mark>
  })
  return <bdi>{parts}</bdi>
}

export function Code({ children }: { children?: string }): VNode {
  return (
    <code>
      <Text>{children}</Text>
    </code>
  )
}

type Tone = 'good' | 'warn' | 'bad' | 'quiet'

const TONES: Record<string, Tone> = {
  ...{ active: 'good', open: 'good', approved: 'good', ok: 'good', approve: 'good' },
  ...{ pending: 'warn', held: 'warn', resuming: 'warn', write: 'warn', ask: 'warn', unknown: 'warn' },
  ...{ revoked: 'bad', denied: 'bad', closed: 'bad', irreversible: 'bad', refuse: 'bad', revoke: 'bad', deny: 'bad' },
}

/** One of our own words: a status, a class or an event. */
export function Badge({ children, tone }: { children: string; tone?: Tone }): VNode {
  return <span class={`badge ${tone ?? TONES[children] ?? 'quiet'}`}>{children.replaceAll('_', ' ')}</span>
}

export function Time({ at }: { at: string }): VNode {
  return (
    <time dateTime={at} title={fullTime(at)}>
      {clock(at)}
    </time>
  )
}

export function TimeLeft({ until }: { until: string }): VNode {
  return (
    <time dateTime={until} title={fullTime(until)}>
      {span(Date.parse(until) - Date.now())}
    </time>
  )
}

export function GrantLink({ id, children }: { id?: string; children?: ComponentChildren }): VNode {
  const label = children ?? (id && <code title={id}>{shortId(id)}</code>)
  return useMay('issuer', 'auditor') && id !== undefined ? (
    <a href={href('grants', id)}>{label}</a>
  ) : (
    <span>{label}</span>
  )
}

/** Who holds a grant: the agent, and the task after it. */
export function Holder({ grant, agent, task }: { grant?: string; agent?: string; task?: string }): VNode {
  if (agent === undefined) return <span class="muted">No valid token</span>
  return (
    <span class="holder">
      <GrantLink id={grant}>
        <Text>{agent}</Text>
      </GrantLink>{' '}
      <span class="muted">
        <Text>{task}</Text>
      </span>
    </span>
  )
}
