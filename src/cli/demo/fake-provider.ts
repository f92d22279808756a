// The demo's model provider. It speaks just enough of Anthropic's API, honours the output cap, and keeps its own bill.
import { json } from 'node:stream/consumers'
import type { RequestHandler } from '../../http/message.js'

/** Dollars for a million tokens. */
export const PRICES = { input: 5, output: 25 }
/** The tokens of the agent's prompt, and those that the model makes if the cap lets it. */
const INPUT_TOKENS = 40
const WANTED_OUTPUT_TOKENS = 36_000

export class FakeProvider {
  private millionthsBilled = 0

  /** What it has charged, in dollars. */
  get bill(): number {
    return this.millionthsBilled / 1_000_000
  }

  readonly handle: RequestHandler = async ({ target, body }, res) => {
    const request = await (body && json(body.stream(() => res.abort())))
    res.writeHead(200, ['content-type', 'application/json'])
    if (target.endsWith('/count_tokens')) return res.end(JSON.stringify({ input_tokens: INPUT_TOKENS }))
    const output = Math.min(WANTED_OUTPUT_TOKENS, Reflect.get(Object(request), 'max_tokens'))
    this.millionthsBilled += INPUT_TOKENS * PRICES.input + output * PRICES.output
    const usage = { input_tokens: INPUT_TOKENS, output_tokens: output }
    res.end(JSON.stringify({ type: 'message', content: [{ type: 'text', text: 'Let me think again.' }], usage }))
  }
}
