// Metegate as the reverse proxy.
import type { Args } from '../../../grants/operation.js'
import type { Refusal } from '../../../grants/refusal.js'
import type { HttpClient } from '../../../http/client/client.js'
import { PassThroughHandler, type ResponseHandler } from '../../../http/client/upstream-call.js'
import { endToEnd, type HeaderList, headerIn, without } from '../../../http/headers.js'
import type { Rendered } from '../../../http/server/refusal-response.js'
import { Relay } from '../../../relay/relay.js'
import { isOurs } from '../auth/authenticate.js'
import { answerPreflight } from '../cors.js'
import { IdentityHeaders } from './identity-headers.js'
import type { PreparedSiteRequest, SiteCaller, SiteMode, SiteRequest } from './mode.js'

/** What only we may tell the origin. Some frameworks read an underscore or a dot in a name as a hyphen. */
const OURS_TO_SAY = /^(metegate[-_.]|x[-_.](forwarded[-_.]|real[-_.]ip$|(original|rewrite)[-_.]url$)|forwarded$)/
const SHARED_DIRECTIVE = /(^|,)\s*(public|private|s-maxage)\s*(=\s*("[^"]*"|[^,]*))?\s*(?=,|$)/gi

export class ReverseProxy implements SiteMode {
  private readonly naming = new IdentityHeaders()

  constructor(private readonly httpClient: HttpClient) {}

  readArgs({ downstream }: SiteRequest): Promise<Args | Refusal> {
    return downstream.readArgs()
  }

  prepare({ site, downstream, client }: SiteRequest, party?: SiteCaller): PreparedSiteRequest {
    const { target: path, headers: sent } = downstream.req
    const ourAuthorization = isOurs(headerIn(sent, 'authorization'))
    const ourProof = party?.caller.token?.bound_to !== undefined
    const headers = endToEnd(sent, (name) => {
      if (name === 'authorization') return ourAuthorization
      return name === 'dpop' ? ourProof : OURS_TO_SAY.test(name)
    })
    headers.push('host', site.originHost, 'x-forwarded-for', client.text)
    headers.push('x-forwarded-host', site.host, 'x-forwarded-proto', site.scheme)
    if (party !== undefined) headers.push(...this.naming.of(party.caller.grant))
    const through = party?.contracted ? privately : undefined
    return new Relay(downstream, {
      httpClient: this.httpClient,
      origin: site.config.origin ?? '',
      path,
      headers,
      wrapResponse: through,
    })
  }

  refuse({ downstream }: SiteRequest, { status, headers, body }: Rendered): void {
    downstream.res.writeHead(status, headers).end(body)
  }

  preflight({ downstream }: SiteRequest): void {
    answerPreflight(downstream.req, downstream.res)
  }
}

function privately(reply: ResponseHandler): ResponseHandler {
  return new PrivateReply(reply)
}

/** `Cache-Control`, and what makes a shared cache keep a reply whatever that says. */
function steersCaches(name: string): boolean {
  return name.endsWith('cache-control') || name === 'surrogate-control' || name === 'x-accel-expires'
}

function madePrivate(directives: string): string {
  const rest = directives.replace(SHARED_DIRECTIVE, '').replace(/^[\s,]+/, '')
  return rest === '' ? 'private' : `private, ${rest}`
}

/** A cache in front of us must not give a contract's reply to anyone else, nor to its holder without a draw. */
class PrivateReply extends PassThroughHandler {
  override head(status: number, given: HeaderList): void {
    const headers = without(given, steersCaches)
    headers.push('cache-control', madePrivate(headerIn(given, 'cache-control') ?? ''))
    this.next.head(status, headers)
  }
}
