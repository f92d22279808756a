import type { Caller } from '../../../gate/authenticate.js'
import type { Draw } from '../../../gate/draw.js'
import type { Lineage } from '../../../gate/lineage.js'
import type { Args } from '../../../grants/operation.js'
import type { Refusal } from '../../../grants/refusal.js'
import type { HttpClient } from '../../../http/client/client.js'
import { PassThroughHandler, type ResponseHandler } from '../../../http/client/upstream-call.js'
import { endToEnd, type HeaderList, headerIn, withHeader, without } from '../../../http/headers.js'
import { DownstreamResponse } from '../../../relay/downstream-response.js'
import { type ClientHandler, Relay, type UpstreamTarget } from '../../../relay/relay.js'
import { holdsContract } from '../auth/anonymous.js'
import { isOurToken } from '../auth/authenticate.js'
import { answerPreflight } from '../cors.js'
import { publicLocation } from '../redirects.js'
import { wantsPage } from '../refusal-page.js'
import { renderForSite, sendToClient } from '../refusals.js'
import { identityHeaders, type PreparedSiteRequest, type SiteMode, type SiteRefusal, type SiteRequest } from './mode.js'

/** The headers that only we may send the origin. Some frameworks read an underscore or a dot in a name as a hyphen. */
const RESERVED_HEADER = /^(metegate[-_.]|x[-_.](forwarded[-_.]|real[-_.]ip$|(original|rewrite)[-_.]url$)|forwarded$)/
/** The directives of `Cache-Control` that speak to shared caches. */
const SHARED_DIRECTIVE = /(^|,)\s*(public|private|s-maxage)\s*(=\s*("[^"]*"|[^,]*))?\s*(?=,|$)/gi

/** Forwards a site's requests to its origin server, with the caller's identity in place of its token. */
export class ReverseProxy implements SiteMode {
  /** Each grant's identity headers, which are the same for all of its requests. */
  private readonly identities = new WeakMap<Lineage, HeaderList>()

  constructor(private readonly httpClient: HttpClient) {}

  readArgs({ downstream }: SiteRequest): Promise<Args | Refusal> {
    return downstream.readArgs()
  }

  prepare(request: SiteRequest, caller?: Caller): PreparedSiteRequest {
    const { site, downstream, client } = request
    const { target: path, headers: sent } = downstream.req
    const hasOurToken = isOurToken(headerIn(sent, 'authorization'))
    const hasOurProof = caller?.token?.bound_to !== undefined
    const headers = endToEnd(sent, (name) => {
      if (name === 'authorization') return hasOurToken
      return name === 'dpop' ? hasOurProof : RESERVED_HEADER.test(name)
    })
    headers.push('host', site.originHost, 'x-forwarded-for', client.text)
    headers.push('x-forwarded-host', site.host, 'x-forwarded-proto', site.scheme)
    if (caller !== undefined) headers.push(...this.identityOf(caller.grant))
    const wrapResponse = holdsContract(caller) ? PrivateResponse.wrap : undefined
    const origin = site.config.origin ?? ''
    return new SiteRelay(request, { httpClient: this.httpClient, origin, path, headers, wrapResponse })
  }

  refuse(request: SiteRequest, refusal: SiteRefusal): void {
    sendToClient(request, refusal)
  }

  preflight({ downstream }: SiteRequest): void {
    answerPreflight(downstream.req, downstream.res)
  }

  private identityOf(grant: Lineage): HeaderList {
    const known = this.identities.get(grant)
    if (known !== undefined) return known
    const headers = without(identityHeaders(grant), (_name, value) => value === '')
    this.identities.set(grant, headers)
    return headers
  }
}

/** A relay that tells a browser of a failure, such as an origin server that is down, in a page. */
class SiteRelay extends Relay {
  constructor(
    private readonly request: SiteRequest,
    target: UpstreamTarget,
  ) {
    super(request.downstream, target)
  }

  protected override openReply(draw: Draw | undefined, closed: () => void): ClientHandler {
    return new SiteResponse(this.request, draw, closed)
  }
}

class SiteResponse extends DownstreamResponse {
  constructor(
    private readonly request: SiteRequest,
    draw: Draw | undefined,
    closed: () => void,
  ) {
    super(request.downstream.res, draw, closed)
  }

  override head(status: number, headers: HeaderList): void {
    const location = status === 200 ? undefined : publicLocation(this.request.site, headerIn(headers, 'location'))
    super.head(status, location === undefined ? headers : withHeader(headers, 'location', location))
  }

  protected override sendFailure(why: Refusal): void {
    const { req, res } = this.request.downstream
    if (res.hasHead || !wantsPage(req)) super.sendFailure(why)
    else sendToClient(this.request, renderForSite(this.request, why))
  }
}

/**
 * Marks a response as private. A cache in front of us must not give a contract's response to anyone else, nor to its
 * holder without a draw.
 */
class PrivateResponse extends PassThroughHandler {
  static readonly wrap = (next: ResponseHandler): ResponseHandler => new PrivateResponse(next)

  override head(status: number, given: HeaderList): void {
    const directives = headerIn(given, 'cache-control') ?? ''
    const kept = directives.replace(SHARED_DIRECTIVE, '').replace(/^[\s,]+/, '')
    const headers = without(given, controlsCaches)
    headers.push('cache-control', kept === '' ? 'private' : `private, ${kept}`)
    this.next.head(status, headers)
  }
}

/** Whether a header is `Cache-Control`, or one that makes a shared cache keep a response whatever that says. */
function controlsCaches(name: string): boolean {
  return name.endsWith('cache-control') || name === 'surrogate-control' || name === 'x-accel-expires'
}
