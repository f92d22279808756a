// What the demo goes on to do on a terminal, so that the console has something to show and to decide.
import { createInterface } from 'node:readline'
import { setTimeout } from 'node:timers/promises'
import type { IssuedGrant } from '../../gate/lifecycle/issue.js'
import { linkLines, signInLink } from '../commands/console.js'
import { DemoAgent, type DemoResult } from './agent.js'
import type { Narrator } from './narrator.js'
import type { Stage } from './setup.js'

const FIRST_TICKET = 813
const TICKETS = 20
const PARCEL_RUNS = 30
const PAUSE_MS = 1500

/** Never resolves: the demo stays up until it is interrupted. */
export async function stayUp(stage: Stage, narrator: Narrator): Promise<never> {
  const printLink = async (): Promise<void> =>
    narrator.say(linkLines(await signInLink(stage.operator)).map((line) => `   ${line}`))
  await narrator.chapter('The console', 'The gateway stays up, and the next refund is for you to decide.')
  await printLink()
  await narrator.say(['', '   Enter prints another link. Ctrl-C ends the demo.', ''])
  createInterface({ input: process.stdin, terminal: false }).on('line', printLink)
  await Promise.all([takeTickets(stage, narrator), trackParcels(stage)])
  return new Promise(() => undefined)
}

async function takeTickets(stage: Stage, narrator: Narrator): Promise<void> {
  for (let matched = FIRST_TICKET; matched < FIRST_TICKET + TICKETS; matched++) {
    const agent = await hire(stage, 'support-bot', `ticket-${matched}`)
    await agent.tool('desk__get_ticket', { id: matched })
    await agent.api('billing/orders/1042')
    await narrator.step('held', 'POST billing/refunds amount=25', 'waiting for you in the console')
    let answer: DemoResult
    do answer = await agent.api('billing/refunds', { order: 1042, amount: 25, note: 'The lid is missing too.' })
    while (answer.refusal?.next === 'await_approval')
    await narrator.step(answer.refusal ? 'refused' : 'passed', 'the held call', answer.refusal?.code ?? answer.text)
    await agent.close()
    await setTimeout(4 * PAUSE_MS)
  }
}

/** Each run goes on until its budget is spent. Once someone revokes one, no other starts. */
async function trackParcels(stage: Stage): Promise<void> {
  for (let run = 1, code: string | undefined; run <= PARCEL_RUNS && code !== 'revoked'; run++) {
    const agent = await hire(stage, 'parcel-tracker', `run-${run}`)
    for (code = undefined; code === undefined; await setTimeout(Math.random() * PAUSE_MS)) {
      code = (await agent.web(`${stage.carrier.url}/track/1042`)).refusal?.code
    }
    await agent.close()
  }
}

async function hire({ gateway, operator }: Stage, agent: string, task: string): Promise<DemoAgent> {
  const { token } = await operator.call<IssuedGrant>('POST', '/v1/grants', { profile: 'support', agent, task })
  return new DemoAgent(gateway.gateway, token)
}
