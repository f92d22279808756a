// Compiled, never run: each line holds only if the SDK's types say what they should.
import { Agent, type Refusal } from 'metegate/client'

export function plan(refusal: Refusal): number | string {
  if (refusal.next === 'wait') return refusal.retry_after
  if (refusal.code === 'approval_required') return refusal.approval
  // @ts-expect-error: waiting cures that one, so it has been ruled out
  return refusal.code === 'rate_limited' ? 0 : refusal.detail
}

export const agent = new Agent({
  onExhausted: ({ next }) => (next === 'renew' ? { action: 'renew', reason: 'more' } : { action: 'stop' }),
})
export const asFetch: typeof fetch = agent.fetch
export const calls: number | string | undefined = (await agent.budget()).limits.remaining.calls

// @ts-expect-error: the handler is required
new Agent({})
// @ts-expect-error: it must choose
new Agent({ onExhausted: () => undefined })
// @ts-expect-error: there is no such meter
agent.delegate({ limits: { call: 1 } })
