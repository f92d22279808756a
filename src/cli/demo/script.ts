// The demo's chapters, in order. Every result that they print is what came back from the gateway.
import { setTimeout } from 'node:timers/promises'
import type { ApprovalView } from '../../api/views.js'
import { negotiatingFetch } from '../../client/negotiating-fetch.js'
import type { IssuedGrant } from '../../gate/lifecycle/issue.js'
import type { Budget } from '../../grants/budget.js'
import type { Recorded } from '../../ledger/entry.js'
import { dollars } from '../../ledger/spend/report.js'
import type { LedgerPage } from '../../store/ledger/search.js'
import type { Verification } from '../../store/ledger/verify.js'
import { verificationLines } from '../commands/ledger.js'
import { AdminClient } from '../connect/admin-client.js'
import { amounts, table } from '../terminal/output.js'
import { DemoAgent, type DemoResult, resultOfFetch } from './agent.js'
import type { Narrator } from './narrator.js'
import { type Demo, MODEL, SUPPORT_PROFILE } from './setup.js'

const MAX_THOUGHTS = 20
const MAX_LOOKUPS = 20
const EVENTS_BEFORE_REVOKING = 3
const APPROVAL_POLLS = 1000

interface ChapterContext extends Demo {
  agent: DemoAgent
  grant: string
  narrator: Narrator
  /** Prints a request with what came of it. */
  report(action: string, result: Promise<DemoResult>): Promise<DemoResult>
}

/** Runs every chapter, and returns the exit code. */
export async function runScript(demo: Demo, narrator: Narrator): Promise<number> {
  await narrator.say([
    'A support agent takes a ticket. The gateway is real, and so is every reply below;',
    "the model's provider, the shop, the carrier and the maker are small servers on this machine.",
  ])
  await narrator.chapter('A grant', 'The agent gets a token for this profile, and no key to anything.')
  await narrator.say([...SUPPORT_PROFILE.split('\n').map((line) => ` ${line}`), ''])
  const holder = { profile: 'support', agent: 'support-bot', task: 'ticket-812' }
  const { id, token } = await demo.operator.call<IssuedGrant>('POST', '/v1/grants', holder)
  await narrator.step('person', 'the operator issues a grant', id)

  const agent = new DemoAgent(demo.gateway.gateway, token)
  const report: ChapterContext['report'] = async (action, pending) => {
    const result = await pending
    const { text, refusal, cached } = result
    if (refusal === undefined) await narrator.step('passed', action, cached ? `${text} (from the cache)` : text)
    else {
      const meter = refusal.meter ? ` at ${refusal.meter}` : ''
      await narrator.step('refused', action, `${refusal.code}${meter}; next: ${refusal.next}`)
    }
    return result
  }
  const context = { ...demo, agent, grant: id, narrator, report }
  for (const chapter of [modelsDoor, toolsDoor, egressDoor, siteDoor, runaway, refund, revocation])
    await chapter(context)
  return (await ledger(context)) ? 0 : 1
}

async function modelsDoor({ agent, provider, narrator, report }: ChapterContext): Promise<void> {
  await narrator.chapter(
    'The models door',
    'The agent thinks in circles. Each call is sent only if its worst case fits in what is left of $5.',
  )
  let result: DemoResult | undefined
  for (let thought = 0; thought < MAX_THOUGHTS && result?.refusal === undefined; thought++) {
    result = await report(`anthropic/${MODEL}`, agent.think(MODEL, 'Why would a teapot crack?'))
  }
  const message = result?.text.split(/(?<=\.) /) ?? []
  const lines = ["The agent's SDK would show:", ...message.map((sentence) => `  ${sentence}`)]
  const bill = `The provider's own bill is ${dollars(provider.bill)}.`
  await narrator.say(['', ...[...lines, bill].map((line) => `   ${line}`)])
}

async function toolsDoor({ agent, narrator, report }: ChapterContext): Promise<void> {
  await narrator.chapter(
    'The tools door',
    'MCP tools and HTTP APIs. The gateway adds the key, and keeps it out of replies.',
  )
  await report('desk.get_ticket 812', agent.tool('desk__get_ticket', { id: 812 }))
  await report('GET billing/orders/1042', agent.api('billing/orders/1042'))
  await report('GET billing/whoami', agent.api('billing/whoami'))
  await report('desk.delete_ticket 812', agent.tool('desk__delete_ticket', { id: 812 }))
}

async function egressDoor({ agent, carrier, narrator, report }: ChapterContext): Promise<void> {
  await narrator.chapter(
    'The egress door',
    'The web, through a proxy: one pace, one cache and one robots.txt for a fleet.',
  )
  for (const path of ['/track/1042', '/track/1042', '/internal/claims']) {
    await report(`GET carrier${path}`, agent.web(carrier.url + path))
  }
  await narrator.say(['', `   The carrier's server saw only: ${carrier.seen.join(', ')}`])
}

async function siteDoor({ agent, gateway, identity, operator, narrator, report }: ChapterContext): Promise<void> {
  await narrator.chapter('The site door', "The other side: the teapot's maker lets agents in only under a contract.")
  const site = gateway.sites.manuals
  await report('GET maker/docs/returns, as a stranger', agent.direct(`${site}/docs/returns`))
  const negotiating = negotiatingFetch({ identity, ask: { actions: ['read'], purpose: 'Check the returns policy' } })
  await report('the same, with its workload identity', negotiating(`${site}/docs/returns`).then(resultOfFetch))
  await report('GET maker/prices/trade', negotiating(`${site}/prices/trade`).then(resultOfFetch))
  const { grants } = await operator.call<{ grants: Budget[] }>('GET', '/v1/grants', { site: 'manuals' })
  const { limits, workload } = await operator.call<Budget>('GET', `/v1/grants/${grants[0]?.id}`)
  await narrator.say(['', `   The contract is with ${workload}, and has ${amounts(limits.remaining, limits.of)} left.`])
}

async function runaway({ agent, billing, narrator, report }: ChapterContext): Promise<void> {
  await narrator.chapter('Out of calls', 'The agent starts to read every order. No prompt stops it; the meter does.')
  for (let order = 1043; order < 1043 + MAX_LOOKUPS; order++) {
    const { refusal } = await report(`GET billing/orders/${order}`, agent.api(`billing/orders/${order}`))
    if (refusal !== undefined) break
  }
  const served = billing.seen.filter((path) => path.startsWith('/orders/')).length
  await narrator.say(['', `   The billing server saw ${served} requests for orders in all.`])
}

async function refund({ agent, gateway, grant, operator, narrator, report }: ChapterContext): Promise<void> {
  await narrator.chapter('A refund', 'It cannot be taken back, so the call is held until a person approves it.')
  await report('POST billing/refunds amount=400', agent.api('billing/refunds', { order: 1042, amount: 400 }))

  const { token } = await operator.call<{ token: string }>('POST', '/v1/users', { name: 'lead', roles: ['approver'] })
  const lead = new AdminClient(gateway.admin, token)
  const held = agent.api('billing/refunds', { order: 1042, amount: 40 })
  const { id, args } = await firstPending(lead)
  await narrator.step('held', 'POST billing/refunds amount=40', 'held for approval')
  await narrator.step('person', 'the lead approves these arguments', JSON.stringify(args))
  await lead.call('POST', `/v1/approvals/${id}/approve`, { reason: 'The carrier dented the box.' })
  await report('the held call goes on', held)
  const { refund } = (await operator.call<Budget>('GET', `/v1/grants/${grant}`)).allowances
  await narrator.say(['', `   Left for refunds: ${amounts(refund?.remaining, refund?.of)}.`])
}

async function firstPending(approver: AdminClient): Promise<ApprovalView> {
  for (let poll = 0; poll < APPROVAL_POLLS; poll++) {
    const [pending] = await approver.call<ApprovalView[]>('GET', '/v1/approvals')
    if (pending !== undefined) return pending
    await setTimeout(20)
  }
  throw new Error('The refund was not held for approval.')
}

async function revocation({ agent, grant, operator, narrator, report }: ChapterContext): Promise<void> {
  await narrator.chapter('Revoked in mid-stream', 'Revoking a grant cuts what is open, too.')
  let events = 0
  let revokedAt: number | undefined
  try {
    for await (const event of agent.events('billing/events')) {
      if (revokedAt !== undefined) continue
      await narrator.step('passed', events === 0 ? 'GET billing/events' : '', event)
      if (++events < EVENTS_BEFORE_REVOKING) continue
      await narrator.step('person', 'the operator revokes the grant', grant)
      revokedAt = performance.now()
      await operator.call('POST', '/v1/grants/revoke', { id: grant, reason: 'The ticket is closed.' })
    }
  } catch (error) {
    if (revokedAt === undefined) throw error
    await narrator.step('refused', 'the stream is cut', `${Math.ceil(performance.now() - revokedAt)} ms later`)
  }
  await report('desk.get_ticket 812', agent.tool('desk__get_ticket', { id: 812 }))
}

async function ledger({ operator, narrator }: ChapterContext): Promise<boolean> {
  await narrator.chapter(
    'The ledger',
    'Each draw was on disk before its request left. It is shown with how it settled.',
  )
  const { entries } = await operator.call<LedgerPage>('GET', '/v1/ledger')
  const settles = new Map(entries.filter(({ event }) => event === 'settle').map((entry) => [entry.draw, entry]))
  const rows = entries.filter(({ event }) => event !== 'settle').map((entry) => rowOf(entry, settles.get(entry.id)))
  const indent = (line: string): string => `   ${line}`
  await narrator.say([...table([['ID', 'EVENT', 'DOOR', 'WHAT', 'RESULT'], ...rows]).map(indent), ''], { entries })
  const verification = await operator.call<Verification>('POST', '/v1/ledger/verify')
  await narrator.say(verificationLines(verification).map(indent), verification)
  await narrator.say(['', 'Now your own agent: `metegate init`, then `metegate run -- COMMAND`.'])
  return verification.ok
}

function rowOf(entry: Recorded, settle: Recorded | undefined): (string | undefined)[] {
  const { id, event, door, operation, target, profile, action, reason, code, remaining, by } = entry
  const call = target && `${operation} ${target.replace(/^http:\/\/[^/]+/, 'carrier')}`
  const left = amounts(remaining) && `left: ${amounts(remaining)}`
  const result = [code, settle?.outcome, event === 'draw' && left, by && `by ${by}`].filter(Boolean).join(', ')
  return [id, event, door, call ?? profile ?? reason ?? action, result]
}
