// What the demo goes on to do on a terminal, so that the console has something to show and to decide.
import { createInterface } from 'node:readline'
import { setTimeout } from 'node:timers/promises'
import type { IssuedGrant } from '../../gate/lifecycle/issue.js'
import { linkLines, signInLink } from '../commands/console.js'
import { DemoAgent, type DemoResult } from './agent.js'
import type { Narrator } from './narrator.js'
import { type Demo, MODEL } from './setup.js'

const FIRST_TICKET = 813
const TICKETS = 20
const PARCEL_RUNS = 30
const PAUSE_MS = 1500

/** Keeps agents working. The promise never resolves, so the demo stays up until it is interrupted. */
export async function runLiveTraffic(demo: Demo, narrator: Narrator): Promise<never> {
  const printLink = async (): Promise<void> =>
    narrator.say(linkLines(await signInLink(demo.operator)).map((line) => `   ${line}`))
  await narrator.chapter('The console', 'The gateway stays up, and the next refund is for you to decide.')
  await printLink()
  await narrator.say(['', '   Enter prints another link. Ctrl-C ends the demo.', ''])
  createInterface({ input: process.stdin, terminal: false }).on('line', printLink)
  await Promise.all([takeTickets(demo, narrator), trackParcels(demo)])
  return new Promise(() => undefined)
}

async function takeTickets(demo: Demo, narrator: Narrator): Promise<void> {
  for (let ticket = FIRST_TICKET; ticket < FIRST_TICKET + TICKETS; ticket++) {
    const agent = await newAgent(demo, 'support-bot', `ticket-${ticket}`)
    await agent.tool('desk__get_ticket', { id: ticket })
    await agent.api('billing/orders/1042')
    await agent.think(MODEL, 'Should this be refunded?')
    await narrator.step('held', 'POST billing/refunds amount=25', 'waiting for you in the console')
    let result: DemoResult
    do result = await agent.api('billing/refunds', { order: 1042, amount: 25, note: 'The lid is missing too.' })
    while (result.refusal?.next === 'await_approval')
    await narrator.step(result.refusal ? 'refused' : 'passed', 'the held call', result.refusal?.code ?? result.text)
    await setTimeout(4 * PAUSE_MS)
  }
}

/** Each run goes on until its budget is spent. Once someone revokes one, no other starts. */
async function trackParcels(demo: Demo): Promise<void> {
  for (let run = 1, code: string | undefined; run <= PARCEL_RUNS && code !== 'revoked'; run++) {
    const agent = await newAgent(demo, 'parcel-tracker', `run-${run}`)
    for (code = undefined; code === undefined; await setTimeout(Math.random() * PAUSE_MS)) {
      code = (await agent.web(`${demo.carrier.url}/track/1042`)).refusal?.code
    }
  }
}

async function newAgent({ gateway, operator }: Demo, agent: string, task: string): Promise<DemoAgent> {
  const { token } = await operator.call<IssuedGrant>('POST', '/v1/grants', { profile: 'support', agent, task })
  return new DemoAgent(gateway.gateway, token)
}
