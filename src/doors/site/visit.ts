import type { Caller } from '../../gate/callers.js'
import type { Draw } from '../../gate/draw.js'
import type { Outcome, Passage } from '../../gate/passage.js'
import type { Inbound } from '../../http/inbound.js'
import type { Rendered } from '../../http/problem.js'
import type { Client } from './client-address.js'
import type { Site } from './site.js'

/** One request at a site. */
export interface Visit {
  site: Site
  inbound: Inbound
  client: Client
}

/** Whose request it is, once known. `contracted` is false for a visitor's implicit contract. */
export interface Party {
  caller: Caller
  contracted: boolean
}

/** Without a draw, the request goes on uncharged. */
export interface SitePassage extends Passage {
  forward(draw: Draw | undefined): Promise<Outcome>
}

/** The two ways to run: forwarding requests ourselves, or telling an edge whether it may. */
export interface Way {
  passage(visit: Visit, party?: Party): SitePassage
  refuse(visit: Visit, refusal: Rendered): void
  preflight(visit: Visit): void
}
