import type { Caller } from '../../../gate/authenticate.js'
import type { Draw } from '../../../gate/draw.js'
import type { Forwarder, Outcome } from '../../../gate/forwarder.js'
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

/** Without a draw, the request goes on uncharged. */
export interface SiteForwarder extends Forwarder {
  forward(draw: Draw | undefined): Promise<Outcome>
}

/** The two ways to run: forwarding requests ourselves, or telling an edge whether it may. */
export interface SiteMode {
  forwarder(request: SiteRequest, party?: SiteCaller): SiteForwarder
  refuse(request: SiteRequest, refusal: Rendered): void
  preflight(request: SiteRequest): void
}
