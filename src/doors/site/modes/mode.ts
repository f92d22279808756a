import type { Caller } from '../../../gate/authenticate.js'
import type { Draw, Outcome } from '../../../gate/draw.js'
import type { PreparedRequest } from '../../../gate/forwarder.js'
import type { Args } from '../../../grants/operation.js'
import type { Refusal } from '../../../grants/refusal.js'
import type { Rendered } from '../../../http/server/refusal-response.js'
import type { DownstreamRequest } from '../../../relay/downstream-request.js'
import type { ClientAddress } from '../auth/client-address.js'
import type { Site } from '../site.js'

/** One request at a site. */
export interface SiteRequest {
  site: Site
  downstream: DownstreamRequest
  client: ClientAddress
}

/** Whose request it is, once known. `contracted` is false for a visitor's implicit contract. */
export interface SiteCaller {
  caller: Caller
  contracted: boolean
}

/** A request that is ready to go on. Without a draw, it goes on uncharged. */
export interface PreparedSiteRequest extends PreparedRequest {
  forward(draw: Draw | undefined): Promise<Outcome>
}

/** The two ways to run: forwarding requests ourselves, or telling an edge whether it may. */
export interface SiteMode {
  readArgs(request: SiteRequest): Promise<Args | Refusal>
  prepare(request: SiteRequest, party?: SiteCaller): PreparedSiteRequest
  refuse(request: SiteRequest, refusal: Rendered): void
  preflight(request: SiteRequest): void
}
