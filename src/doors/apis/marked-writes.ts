// Finds the redaction marker in what an agent writes to an API.
import type { Lineage } from '../../gate/callers.js'
import { refusalOfMarker } from '../../gate/markers.js'
import { Refusal } from '../../grants/refusal.js'
import type { Inbound } from '../../http/inbound.js'
import { holdsMarker } from '../../ledger/spelling-search.js'
import type { Store } from '../../store/store.js'
import type { Api } from './catalogue.js'
import { headersFor } from './request.js'

/** No spelling of the marker is longer, even with a line break in it. */
const OVERLAP = 32

/** Looks for the marker in a stream of bytes, wherever that is cut into chunks. */
export class MarkerScan {
  private tail = ''

  /** Whether this chunk completes a marker. */
  finds(chunk: Buffer): boolean {
    const text = this.tail + chunk.toString('latin1')
    const isFound = holdsMarker(text)
    this.tail = isFound ? '' : text.slice(-OVERLAP)
    return isFound
  }
}

/** Refuses a write that would store the marker. A long body is searched as it streams, and broken off at the marker. */
export async function checkForMarker(
  store: Store,
  grant: Lineage,
  inbound: Inbound,
  api: Api,
  target: string,
): Promise<Refusal | undefined> {
  const { req } = inbound
  // A POST to a model quotes all that its agent has read, so for a POST only a marker from the same host counts.
  const replacesData = req.method === 'PUT' || req.method === 'PATCH'
  if (!replacesData && api.secrets === undefined) return undefined
  const body = inbound.small ? await inbound.readBody() : undefined
  if (body instanceof Refusal) return body
  const isMarked = [target, ...headersFor(api, req), body?.toString('latin1') ?? ''].some(holdsMarker)
  if (!isMarked && body !== undefined) return undefined
  const refusal = await refusalOfMarker(store, grant, replacesData ? undefined : api.hostname)
  if (isMarked || refusal?.code !== 'invalid_request') return refusal
  const scan = new MarkerScan()
  const { guard } = inbound
  inbound.guard = (chunk, last, draw) => (scan.finds(chunk) ? refusal : guard?.(chunk, last, draw))
  return undefined
}
