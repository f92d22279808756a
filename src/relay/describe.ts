import { matchLineage } from '../gate/match.js'
import { JsonObject } from '../grants/json.js'
import { type Args, type Operation, stricter } from '../grants/operation.js'
import { Refusal } from '../grants/refusal.js'
import { type HeaderList, headerIn } from '../http/headers.js'
import type { Classifier, HttpAddress } from './classify.js'
import type { BodyInspector, DownstreamRequest } from './downstream-request.js'
import { isGitPath, mayBePush, readGitRequest } from './git/request.js'
import { BodyScan, isForm, overridesInHead } from './method-override.js'

/** A body that was read whole is scanned in pieces of this size, or its fields would all be in memory at once. */
const SCAN_PIECE_BYTES = 64 * 1024

/** Where a request leads: its `address` for scopes and rules, and its `target` and `host` for the ledger. */
export type Destination = Pick<Operation, 'door' | 'target' | 'host'> & { address: HttpAddress }

/** Turns an HTTP request into an operation. It reads the body only if the class depends on it, or it is a git push. */
export async function describe(
  downstream: DownstreamRequest,
  to: Destination,
  classifier: Classifier,
): Promise<Operation | Refusal> {
  const { method, headers, isWebSocket } = downstream.req
  // Only a push's commands may give it `args.refs`. JSON with a member of that name must not satisfy a rule.
  downstream.isBodyOpaque = mayBePush(to.address.path)
  const pushed = isGitPath(to.address.path) ? await readGitRequest(downstream, to.address.path) : undefined
  let overrides = overridesInHead(headers, to.address.path.query)
  const scan = method === 'POST' && downstream.length !== 0 ? BodyScan.of(headers) : undefined
  if (scan instanceof Refusal) return scan
  if (scan !== undefined && downstream.isBodySmall && isForm(headerIn(headers, 'content-type'))) {
    const form = await downstream.readBody()
    if (form instanceof Refusal) return form
    overrides = [...new Set([...overrides, ...scan.next(form, true)])]
  } else if (scan !== undefined) {
    downstream.inspector = overrideInspector(scan, to, classifier)
  }

  const head = { method, headers, class: isWebSocket ? 'write' : 'read', overrides } as const
  let operation = operationOf(head, to, classifier, pushed)
  while (operation === 'needs_body') {
    const args = await downstream.readArgs()
    operation = args instanceof Refusal ? args : operationOf(head, to, classifier, args)
  }
  return operation
}

/**
 * Watches a body that streams after the draw. A method override in it passes only if the request would still have the
 * same class and still be in scope. Otherwise the upload is broken off.
 */
function overrideInspector(scan: BodyScan, to: Destination, classifier: Classifier): BodyInspector {
  const inspect: BodyInspector = (chunk, last, draw) => {
    const named = scan.next(chunk, last)
    if (named.length === 0 || draw === undefined) return undefined
    const { grant, operation: drawn } = draw.matched
    const overrides = [...(drawn.overrides ?? []), ...named]
    const operation = operationOf({ ...drawn, overrides }, to, classifier, drawn.args)
    const hasSameClass =
      operation !== 'needs_body' && !(operation instanceof Refusal) && operation.class === drawn.class
    if (hasSameClass && Array.isArray(matchLineage({ grant }, operation))) return undefined
    const detail = 'The body has, or may have, a _method field that makes this another kind of request.'
    return new Refusal('ambiguous_request', `${detail} Use that method itself, or name it in the query too.`)
  }
  return (chunk, last, draw) => {
    let at = 0
    for (; chunk.length - at > SCAN_PIECE_BYTES; at += SCAN_PIECE_BYTES) {
      const refusal = inspect(chunk.subarray(at, at + SCAN_PIECE_BYTES), false, draw)
      if (refusal !== undefined) return refusal
    }
    return inspect(chunk.subarray(at), last, draw)
  }
}

/** Describes a request that has no body to read, such as one that this process makes for an agent. */
export function describeBodiless(
  method: string,
  headers: HeaderList,
  to: Destination,
  classifier: Classifier,
  args: Args = new JsonObject(),
): Operation | Refusal {
  const overrides = overridesInHead(headers, to.address.path.query)
  const operation = operationOf({ method, headers, class: 'read', overrides }, to, classifier, args)
  if (operation === 'needs_body') throw new Error('a rule lacks arguments that it was given')
  return operation
}

/**
 * Builds the operation. Its class is the strictest of `head.class`, its method's class, and the classes of the methods
 * that the request names as overrides, since we cannot know which of them the server will obey.
 */
function operationOf(
  head: Pick<Operation, 'method' | 'headers' | 'class'> & { overrides: string[] },
  { door, address, target, host }: Destination,
  classifier: Classifier,
  args: Args | undefined,
): Operation | Refusal | 'needs_body' {
  const { method, headers } = head
  let kind = head.class
  for (const candidate of [method, ...head.overrides]) {
    const found = classifier.classify(candidate, address, args)
    if (found instanceof Refusal || found === 'needs_body') return found
    kind = stricter(kind, found)
  }
  const overrides = head.overrides.length > 0 ? head.overrides : undefined
  return { door, class: kind, method, overrides, headers, address, target, host, args }
}
