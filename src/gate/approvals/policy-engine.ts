import { request } from 'undici'
import { z } from 'zod'
import { readWhole } from '../../async/read-bounded.js'
import { engineUrl } from '../../config/engines.js'
import { destinationOf } from '../../config/url-credentials.js'
import type { EngineDecision, EngineQuery } from '../../grants/attestation/attestation.js'
import type { Services } from '../services.js'

const ENGINE_TIMEOUT_MS = 3000
const MAX_ANSWER_BYTES = 2 ** 20

/** Open Policy Agent's data API leaves `result` out when a rule is undefined. */
const reply = z.object({
  result: z.union([z.boolean(), z.object({ allow: z.boolean().optional() })]).optional(),
  decision_id: z.string().max(200).optional(),
})

/** Adds the engines' answers to those already had. Anything but a clear yes, in time, is a no. */
export async function askEngines(
  questions: EngineQuery[],
  had: ReadonlyMap<string, EngineDecision>,
  { config, log }: Services,
): Promise<Map<string, EngineDecision>> {
  const answers = questions.map(async ({ id, url, input }): Promise<[string, EngineDecision]> => {
    try {
      const configured = engineUrl(config.value, url)
      if (configured === undefined)
        throw new Error(`the config no longer has its credentials (${url}); issue a new grant`)
      const engine = destinationOf(configured)
      const { statusCode, body } = await request(engine.url, {
        method: 'POST',
        headers: { 'content-type': 'application/json', ...engine.headers },
        body: JSON.stringify({ input }),
        signal: AbortSignal.timeout(ENGINE_TIMEOUT_MS),
      })
      const bytes = await readWhole(body, MAX_ANSWER_BYTES)
      if (statusCode !== 200) throw new Error(`it answered ${statusCode}`)
      if (bytes === undefined) throw new Error(`its answer is past the limit of ${MAX_ANSWER_BYTES / 2 ** 20} MiB`)
      const { result, decision_id } = reply.parse(JSON.parse(new TextDecoder().decode(bytes)))
      return [id, { allow: (typeof result === 'object' ? result.allow : result) === true, decision: decision_id }]
    } catch (error) {
      log.warn({ err: error, engine: new URL(url).pathname }, 'the policy engine gave no decision')
      return [id, { allow: false }]
    }
  })
  return new Map([...had, ...(await Promise.all(answers))])
}
