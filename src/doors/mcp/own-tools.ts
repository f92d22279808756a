import { unknownToken } from '../../gate/callers.js'
import type { Gate } from '../../gate/gate.js'
import type { OwnTool } from '../../gate/own-tool.js'
import { Refusal } from '../../grants/refusal.js'
import type { Servers } from './upstream/servers.js'
import { View } from './view.js'
import { describeBudget, unavailable } from './wording.js'

const MAX_REASON_LENGTH = 2000

export function budgetTool(gate: Gate, servers: Servers): OwnTool {
  return {
    name: 'budget',
    description:
      'Shows what you may do and how much is left: calls, spend and time for each allowance, which calls need ' +
      'approval, and which servers are down. It is free. Use it to plan a long job, and after a refusal. ' +
      'In it, the tool SERVER__TOOL is written SERVER.TOOL.',
    inputSchema: { type: 'object', properties: {} },
    annotations: { readOnlyHint: true, openWorldHint: false },
    async call(caller) {
      const { grant } = caller
      const budget = await gate.outlook.budget(grant)
      if (budget === undefined) return unknownToken()
      const faults = new View(gate, caller, servers, undefined).servers.flatMap(({ name, pool }) =>
        pool.faults(grant.root).map((why) => unavailable(name, why)),
      )
      return { text: describeBudget(budget, faults), structured: budget }
    },
  }
}

export function renewTool(gate: Gate): OwnTool {
  return {
    name: 'renew',
    description:
      'Asks for a fresh quota or more time on one allowance. Use it when a refusal tells you to and the task ' +
      'still needs it. A person may have to decide, so it can take up to a minute; if it is still open then, ' +
      'ask again later in the same words. It cannot widen what you may do or raise the limits of the whole grant.',
    inputSchema: {
      type: 'object',
      properties: {
        allowance: { type: 'string', description: 'Its name, from the refusal or from metegate__budget.' },
        reason: {
          type: 'string',
          description: 'For whoever decides: what is done, what is left, and why it needs more.',
        },
      },
      required: ['allowance', 'reason'],
    },
    annotations: { readOnlyHint: false, openWorldHint: false },
    async call(caller, args, signal) {
      const allowance = args.get('allowance')
      const reason = args.get('reason') ?? ''
      if (typeof allowance !== 'string' || typeof reason !== 'string' || reason.length > MAX_REASON_LENGTH) {
        const detail = `Give the name of an allowance, and a reason of at most ${MAX_REASON_LENGTH} characters.`
        return new Refusal('invalid_request', detail)
      }
      const renewed = await gate.renew(caller.grant, { allowance, reason, gone: () => signal.aborted })
      if (renewed instanceof Refusal)
        return gate.refuse(caller, { door: 'tools', method: 'renew', target: allowance }, renewed)
      const budget = await gate.outlook.budget(caller.grant, [allowance])
      if (budget === undefined) return unknownToken()
      const news = renewed.length === 0 ? `${allowance} lacked nothing.` : `${allowance} is renewed. Carry on.`
      return { text: `${news}\n${describeBudget(budget, [])}`, structured: budget }
    },
  }
}
