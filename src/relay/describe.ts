import { matchLineage } from '../gate/match.js'
import { JsonObject } from '../grants/json.js'
import { type Args, type Class, type Door, type Operation, stricter } from '../grants/operation.js'
import { Refusal } from '../grants/refusal.js'
import { type HeaderList, headerIn } from '../http/headers.js'
import type { Classifier, HttpAddress } from './classify.js'
import type { BodyInspector, DownstreamRequest } from './downstream-request.js'
import { BodyScan, isForm, overridesInHead } from './method-override.js'

/** A body that was read whole is scanned as if it were streamed, or its fields would all be in memory at once. */
const SCANNED_AT_ONCE = 64 * 1024

export interface Destination {
  door: Door
  address: HttpAddress
  target: string
  host?: string
}

/** Turns an HTTP request into an operation. It reads the body only if the class depends on it. */
export async function describe(
  downstream: DownstreamRequest,
  to: Destination,
  classifier: Classifier,
): Promise<Operation | Refusal> {
  const { method, headers } = downstream.req
  let overrides = overridesInHead(headers, to.address.path.query)
  const scan = method === 'POST' && downstream.length !== 0 ? BodyScan.of(headers) : undefined
  if (scan instanceof Refusal) return scan
  if (scan !== undefined && downstream.small && isForm(headerIn(headers, 'content-type'))) {
    const form = await downstream.readBody()
    if (form instanceof Refusal) return form
    overrides = [...new Set([...overrides, ...scan.next(form, true)])]
  } else if (scan !== undefined) {
    downstream.inspector = guardAgainst(scan, to, classifier)
  }

  const head = { method, headers }
  const minimumClass = downstream.req.isWebSocket ? 'write' : 'read'
  let operation = operationOf(head, minimumClass, to, classifier, overrides, undefined)
  while (operation === 'needs_body') {
    const args = await downstream.readArgs()
    operation = args instanceof Refusal ? args : operationOf(head, minimumClass, to, classifier, overrides, args)
  }
  return operation
}

/** A method that a body names after the draw may pass only if the request would have been drawn just as it was. */
function guardAgainst(scan: BodyScan, to: Destination, classifier: Classifier): BodyInspector {
  const guard: BodyInspector = (chunk, last, draw) => {
    const named = scan.next(chunk, last)
    if (named.length === 0 || draw === undefined) return undefined
    const { grant, operation: drawn } = draw.matched
    const overrides = [...(drawn.overrides ?? []), ...named]
    const operation = operationOf(drawn, drawn.class, to, classifier, overrides, drawn.args)
    const isAlike = operation !== 'needs_body' && !(operation instanceof Refusal) && operation.class === drawn.class
    if (isAlike && Array.isArray(matchLineage({ grant }, operation))) return undefined
    const detail = 'The body has, or may have, a _method field that makes this another kind of request.'
    return new Refusal('ambiguous_request', `${detail} Use that method itself, or name it in the query too.`)
  }
  return (chunk, last, draw) => {
    let at = 0
    for (; chunk.length - at > SCANNED_AT_ONCE; at += SCANNED_AT_ONCE) {
      const refusal = guard(chunk.subarray(at, at + SCANNED_AT_ONCE), false, draw)
      if (refusal !== undefined) return refusal
    }
    return guard(chunk.subarray(at), last, draw)
  }
}

/** For a request that this process makes for an agent. */
export function describeBodiless(
  method: string,
  headers: HeaderList,
  to: Destination,
  classifier: Classifier,
  args: Args = new JsonObject(),
): Operation | Refusal {
  const overrides = overridesInHead(headers, to.address.path.query)
  const operation = operationOf({ method, headers }, 'read', to, classifier, overrides, args)
  if (operation === 'needs_body') throw new Error('a rule lacks arguments that it was given')
  return operation
}

function operationOf(
  { method, headers }: Pick<Operation, 'method' | 'headers'>,
  mildest: Class,
  { door, address, target, host }: Destination,
  classifier: Classifier,
  overrides: string[],
  args: Operation['args'],
): Operation | Refusal | 'needs_body' {
  let kind = mildest
  for (const reading of [method, ...overrides]) {
    const found = classifier.classify(reading, address, args)
    if (found instanceof Refusal || found === 'needs_body') return found
    kind = stricter(kind, found)
  }
  return {
    door,
    class: kind,
    method,
    overrides: overrides.length > 0 ? overrides : undefined,
    headers,
    address,
    target,
    host,
    args,
  }
}
