import type { Caller } from '../../../gate/authenticate.js'
import type { Draw, Outcome } from '../../../gate/draw.js'
import type { PreparedRequest } from '../../../gate/forwarder.js'
import type { Lineage } from '../../../gate/lineage.js'
import type { Args } from '../../../grants/operation.js'
import type { Refusal } from '../../../grants/refusal.js'
import type { HeaderList } from '../../../http/headers.js'
import type { Rendered } from '../../../http/server/refusal-response.js'
import type { DownstreamRequest } from '../../../relay/downstream-request.js'
import type { ClientAddress } from '../auth/client-address.js'
import type { Site } from '../site.js'

/** One request at a site. Under forward auth, `downstream` holds the request that the edge asks about. */
export interface SiteRequest {
  site: Site
  mode: SiteMode
  downstream: DownstreamRequest
  client: ClientAddress
}

/** A refusal, with its response as a problem document. */
export interface SiteRefusal extends Rendered {
  refusal: Refusal
}

/** A request that is ready to be forwarded. Without a draw, it is forwarded uncharged. */
export interface PreparedSiteRequest extends PreparedRequest {
  forward(draw: Draw | undefined): Promise<Outcome>
}

/** What differs between forwarding requests ourselves (`ReverseProxy`) and telling an edge to (`ForwardAuth`). */
export interface SiteMode {
  readArgs(request: SiteRequest): Promise<Args | Refusal>
  /** `caller` is unset if the request was not identified, as on an open route. */
  prepare(request: SiteRequest, caller?: Caller): PreparedSiteRequest
  refuse(request: SiteRequest, refusal: SiteRefusal): void
  /** Allows a CORS preflight, without asking the origin server. */
  preflight(request: SiteRequest): void
}

/** The headers that tell the origin server whose request this is. A value that is not known is empty. */
export function identityHeaders(grant: Lineage | undefined): HeaderList {
  return Object.entries({
    'metegate-contract': grant?.id ?? '',
    'metegate-workload': encodeHeaderValue(grant?.workload),
    'metegate-subject': encodeHeaderValue(grant?.subject),
    'metegate-purpose': encodeHeaderValue(grant?.purpose),
  }).flat()
}

/** Percent-encodes, as UTF-8, what is not printable ASCII, and `%` itself. */
function encodeHeaderValue(text = ''): string {
  const encode = (run: string): string => Buffer.from(run).toString('hex').toUpperCase().replace(/../g, '%$&')
  return text.replace(/[^\x20-\x24\x26-\x7e]+/g, encode)
}
