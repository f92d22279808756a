import type { Logger } from 'pino'
import { request } from 'undici'
import { z } from 'zod'
import type { Answer, Question } from '../grants/attestation.js'

const ENGINE_TIMEOUT_MS = 3000

/** Open Policy Agent's data API leaves `result` out when a rule is undefined. */
const reply = z.object({
  result: z.union([z.boolean(), z.object({ allow: z.boolean().optional() })]).optional(),
  decision_id: z.string().max(200).optional(),
})

/** Adds the engines' answers to those already had. Anything but a clear yes, in time, is a no. */
export async function askEngines(
  questions: Question[],
  had: ReadonlyMap<string, Answer>,
  log: Logger,
): Promise<Map<string, Answer>> {
  const answers = questions.map(async ({ id, url, input }): Promise<[string, Answer]> => {
    try {
      const { statusCode, body } = await request(url, {
        method: 'POST',
        headers: { 'content-type': 'application/json' },
        body: JSON.stringify({ input }),
        signal: AbortSignal.timeout(ENGINE_TIMEOUT_MS),
      })
      const text = await body.text()
      if (statusCode !== 200) throw new Error(`it answered ${statusCode}`)
      const { result, decision_id } = reply.parse(JSON.parse(text))
      return [id, { allow: (typeof result === 'object' ? result.allow : result) === true, decision: decision_id }]
    } catch (error) {
      log.warn({ err: error, engine: new URL(url).pathname }, 'the policy engine gave no decision')
      return [id, { allow: false }]
    }
  })
  return new Map([...had, ...(await Promise.all(answers))])
}
