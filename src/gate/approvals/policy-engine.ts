import { z } from 'zod'
import { engineUrl } from '../../config/engines.js'
import { destinationOf } from '../../config/url-credentials.js'
import type { EngineDecision, EngineQuery } from '../../grants/attestation/attestation.js'
import { type OwnRequest, sendAndRead } from '../../http/client/buffered.js'
import type { Services } from '../services.js'

/** How long a request waits for an engine. It is a round guess, for a service that is normally close by. */
const ENGINE_TIMEOUT_MS = 3000
/** How much of an engine's answer is read into memory. It is a round guess, far above the size of a decision. */
const MAX_ANSWER_BYTES = 2 ** 20

/** Open Policy Agent's data API leaves `result` out when a rule is undefined. */
const decisionSchema = z.object({
  result: z.union([z.boolean(), z.object({ allow: z.boolean().optional() })]).optional(),
  decision_id: z.string().max(200).optional(),
})

/**
 * Asks the policy engines, and adds their decisions to the `known` ones. Anything but a clear yes, in time, is a no.
 */
export async function askEngines(
  queries: EngineQuery[],
  known: ReadonlyMap<string, EngineDecision>,
  { config, httpClient, log }: Services,
): Promise<Map<string, EngineDecision>> {
  const answers = queries.map(async ({ id, url, input }): Promise<[string, EngineDecision]> => {
    try {
      const configured = engineUrl(config.value, url)
      if (configured === undefined)
        throw new Error(`the config no longer has its credentials (${url}); issue a new grant`)
      const engine = destinationOf(configured)
      const request: OwnRequest = {
        url: engine.url,
        addressPolicy: 'any',
        headers: { 'content-type': 'application/json', ...engine.headers },
        body: JSON.stringify({ input }),
        timeoutMs: ENGINE_TIMEOUT_MS,
      }
      const { status, body, truncated } = await sendAndRead(httpClient, request, MAX_ANSWER_BYTES)
      if (status !== 200) throw new Error(`it answered ${status}`)
      if (truncated) throw new Error(`its answer is past the limit of ${MAX_ANSWER_BYTES / 2 ** 20} MiB`)
      const { result, decision_id } = decisionSchema.parse(JSON.parse(new TextDecoder().decode(body)))
      const allow = typeof result === 'object' ? result.allow : result
      return [id, { allow: allow === true, decision: decision_id }]
    } catch (error) {
      log.warn({ err: error, engine: new URL(url).pathname }, 'the policy engine gave no decision')
      return [id, { allow: false }]
    }
  })
  return new Map([...known, ...(await Promise.all(answers))])
}
