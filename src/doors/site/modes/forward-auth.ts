// Metegate as a forward-auth check: an edge describes a request, and forwards it itself if we answer 200.
import { LRUCache } from 'lru-cache'
import { TOKEN_HEADER } from '../../../admission/protocol.js'
import type { Draw, Outcome } from '../../../gate/draw.js'
import { digestOf } from '../../../gate/tokens.js'
import { Refusal } from '../../../grants/refusal.js'
import { type HeaderList, headerIn, isWebSocketHandshake, withHeader, without } from '../../../http/headers.js'
import type { HttpRequest } from '../../../http/message.js'
import type { Rendered } from '../../../http/server/refusal-response.js'
import { addRateLimit } from '../../../relay/rate-limit-headers.js'
import { isOurs } from '../auth/authenticate.js'
import { preflightHeaders } from '../cors.js'
import type { Site } from '../site.js'
import { identityHeaders } from './identity-headers.js'
import type { PreparedSiteRequest, SiteCaller, SiteMode, SiteRequest } from './mode.js'

export const CHECK_PATH = '/.metegate/check'
const MAX_REMEMBERED = 20_000
/** An answer repeats the request's `Authorization`, which may be long. */
const MAX_REMEMBERED_LENGTH = 16 * 2 ** 20
const REMEMBER_MS = 60_000
/** nginx gives up after ten internal redirects. */
const MAX_REPEATS = 10
/** nginx drops a reply whose headers overflow its buffer. */
const MAX_PROBLEM_HEADER = 12_000

/** An edge passes on negotiation as it was written, so what merely begins like the check may be a client's. */
export function isCheck({ config }: Site, target: string): boolean {
  if (config.forward_auth === 'envoy') return target.startsWith(`${CHECK_PATH}/`)
  return config.forward_auth !== undefined && (target === CHECK_PATH || target.startsWith(`${CHECK_PATH}?`))
}

/**
 * Turns the edge's request into the one that it asks about, so that the rest of the door need not know. Each edge
 * says it in its own way, and passes on a client's imitation of the other ways, so only its own way is read.
 */
export function unwrap({ config }: Site, req: HttpRequest): HttpRequest | Refusal {
  const headers = without(req.headers, (name) => name === 'content-length' || name === 'transfer-encoding')
  const [method, target] =
    config.forward_auth === 'envoy'
      ? [req.method, req.target.slice(CHECK_PATH.length)]
      : [headerIn(headers, 'x-forwarded-method'), headerIn(headers, 'x-forwarded-uri')]
  if (method === undefined || target === undefined || !/^[A-Z-]+$/.test(method) || /\s/.test(target)) {
    return new Refusal('invalid_request', 'The edge must send one X-Forwarded-Method and one X-Forwarded-Uri.')
  }
  // Most edges keep `Upgrade` to themselves, so a handshake is also known by its key.
  const hasKey = method === 'GET' && headerIn(headers, 'sec-websocket-key') !== undefined
  const isWebSocket = hasKey || isWebSocketHandshake(method, headers)
  return { method, target, headers, body: undefined, isWebSocket, connection: req.connection }
}

interface CheckAnswer {
  headers: HeaderList
  repeats: number
}

export class ForwardAuth implements SiteMode {
  /** What nginx was told, by request. It asks again after an internal redirect, and that must not be a second draw. */
  private readonly answers = new LRUCache<string, CheckAnswer>({
    max: MAX_REMEMBERED,
    maxSize: MAX_REMEMBERED_LENGTH,
    sizeCalculation: ({ headers }) => headers.reduce((sum, text) => sum + text.length, 0),
    ttl: REMEMBER_MS,
  })

  /** Answers a request that has been admitted before, and says whether it was. */
  repeat(request: SiteRequest): boolean {
    const id = requestId(request)
    const answer = id === undefined ? undefined : this.answers.get(id)
    if (answer === undefined || ++answer.repeats > MAX_REPEATS) return false
    request.downstream.res.writeHead(200, answer.headers).end()
    return true
  }

  /** The body never comes here, so the arguments are bytes, of which no rule can read anything. */
  async readArgs(): Promise<Buffer> {
    return Buffer.alloc(0)
  }

  prepare(request: SiteRequest, party?: SiteCaller): PreparedSiteRequest {
    return {
      forward: async (draw): Promise<Outcome> => this.allow(request, party, draw),
      release: (): void => undefined,
      abort: (): void => undefined,
    }
  }

  refuse({ site, downstream }: SiteRequest, { status, headers, body }: Rendered): void {
    if (site.config.forward_auth !== 'nginx') {
      downstream.res.writeHead(status, headers).end(body)
      return
    }
    // nginx passes on only 401 and 403, and no body. The recipe puts the status and the body back.
    const { budget: _budget, admission: _admission, ...brief } = JSON.parse(body)
    const whole = asciiJson(body.trim())
    const problem = whole.length > MAX_PROBLEM_HEADER ? asciiJson(JSON.stringify(brief)) : whole
    const restored = [...headers, 'metegate-status', String(status), 'metegate-problem', problem]
    downstream.res.writeHead(403, withHeader(restored, 'content-length', '0')).end()
  }

  /** An edge would forward after any success, so the answer goes as a 403 that the recipe restores. Envoy needs none. */
  preflight({ site, downstream: { req, res } }: SiteRequest): void {
    const status = site.config.forward_auth === 'envoy' ? 204 : 403
    res.writeHead(status, [...preflightHeaders(req), 'metegate-status', '204', 'content-length', '0']).end()
  }

  private allow(request: SiteRequest, party: SiteCaller | undefined, draw: Draw | undefined): Outcome {
    const { req, res } = request.downstream
    const authorization = headerIn(req.headers, 'authorization')
    const caching = party?.contracted ? 'private' : ''
    // Every header is sent even when empty: for one that is missing, an edge may pass on the client's own.
    const headers = Object.entries(identityHeaders(party?.caller.grant)).flat()
    headers.push('content-length', '0', 'metegate-cache-control', caching)
    headers.push('authorization', isOurs(authorization) ? '' : (authorization ?? ''))
    if (caching !== '') headers.push('cache-control', caching)
    if (request.site.config.forward_auth === 'envoy') {
      const hidden = isOurs(authorization) ? 'metegate-authorization,authorization' : 'metegate-authorization'
      headers.push('x-envoy-auth-headers-to-remove', hidden)
    }
    if (draw !== undefined) addRateLimit(headers, draw.remaining)
    const id = requestId(request)
    if (id !== undefined && draw !== undefined) this.answers.set(id, { headers, repeats: 0 })
    res.writeHead(200, headers).end()
    return { sent: 'yes' }
  }
}

/** Only nginx's recipe replaces the client's `X-Request-Id`. */
function requestId({ site, downstream }: SiteRequest): string | undefined {
  const { headers, target, method } = downstream.req
  const id = site.config.forward_auth === 'nginx' ? headerIn(headers, 'x-request-id') : undefined
  if (!id) return id
  const credentials = [headerIn(headers, 'authorization'), headerIn(headers, TOKEN_HEADER)]
  return digestOf(JSON.stringify([site.name, id, method, target, ...credentials]))
}

function asciiJson(json: string): string {
  return json.replace(/[^\x20-\x7e]/g, (character) => `\\u${character.charCodeAt(0).toString(16).padStart(4, '0')}`)
}
