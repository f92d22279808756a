// An agent that would refund every claim. Its grant decides which go through, and which need a lead.
import { Agent, refusalOf } from 'metegate/client'

const agent = new Agent({
  onApproval: (id) => console.log(`Waiting for a lead: metegate approvals approve ${id}`),
  // Out of money, it gives up its right to refund and carries on as a reader.
  onExhausted: () => ({ action: 'step_down' }),
})

const claims = await agent.fetch('/api/billing/claims')
if (!claims.ok) throw new Error(`Cannot list the claims: ${claims.status} ${await claims.text()}`)

for (const claim of await claims.json()) {
  const label = `${claim.order}, $${claim.amount}:`
  if (agent.state === 'stepped_down') {
    console.log(label, 'left for a person')
    continue
  }
  const reply = await agent.fetch('/api/billing/refunds', {
    method: 'POST',
    headers: { 'content-type': 'application/json' },
    body: JSON.stringify(claim),
  })
  const refusal = await refusalOf(reply)
  if (refusal !== undefined) console.log(label, refusal.code, refusal.reason ?? refusal.detail)
  else console.log(label, reply.ok ? 'refunded' : `billing answered ${reply.status}`)
}

console.log(`$${(await agent.budget()).limits.remaining.usd} is left.`)
