import { LRUCache } from 'lru-cache'
import { TOKEN_HEADER } from '../../../admission/protocol.js'
import type { Caller } from '../../../gate/authenticate.js'
import type { Draw, Outcome } from '../../../gate/draw.js'
import { digestOf } from '../../../gate/tokens.js'
import { Refusal } from '../../../grants/refusal.js'
import { type HeaderList, headerIn, isWebSocketHandshake, withHeader, without } from '../../../http/headers.js'
import type { HttpRequest } from '../../../http/message.js'
import { addRateLimit } from '../../../relay/rate-limit-headers.js'
import { holdsContract } from '../auth/anonymous.js'
import { isOurToken } from '../auth/authenticate.js'
import { preflightHeaders } from '../cors.js'
import { refusalPage, wantsPage } from '../refusal-page.js'
import { sendToClient } from '../refusals.js'
import type { Site } from '../site.js'
import { identityHeaders, type PreparedSiteRequest, type SiteMode, type SiteRefusal, type SiteRequest } from './mode.js'

export const CHECK_PATH = '/.metegate/check'
/**
 * Bounds the answers that are kept for nginx, in number, characters and time. All are round guesses. The characters
 * count because an answer repeats the request's `Authorization`, which may be long.
 */
const ANSWER_CACHE = { max: 20_000, maxSize: 16 * 2 ** 20, ttl: 60_000 }
/** How often one answer is repeated. nginx gives up after ten internal redirects. */
const MAX_REPEATS = 10
/** Limits a refusal that is sent in a header, since nginx drops a reply whose headers overflow its buffer. */
const MAX_PROBLEM_LENGTH = 12_000

/**
 * Whether a target is the check's. An edge passes on a client's requests for `/.metegate/` as they were written, so a
 * target that merely begins like the check's may come from a client.
 */
export function isCheck({ config }: Site, target: string): boolean {
  if (config.forward_auth === 'envoy') return target.startsWith(`${CHECK_PATH}/`)
  return config.forward_auth !== undefined && (target === CHECK_PATH || target.startsWith(`${CHECK_PATH}?`))
}

/**
 * Rebuilds the request that an edge asks about. Envoy gives its method and target in the request line, and other edges
 * in headers. Only the configured edge's way is read, since an edge would pass on a client's imitation of the other.
 */
export function originalRequest({ config }: Site, req: HttpRequest): HttpRequest | Refusal {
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

/** Answers an edge, such as nginx or Envoy, that describes a request and forwards it by itself if it gets a 200. */
export class ForwardAuth implements SiteMode {
  /** What nginx was told, by request. It asks again after an internal redirect, and that must not be a second draw. */
  private readonly answers = new LRUCache<string, { headers: HeaderList; repeats: number }>({
    ...ANSWER_CACHE,
    sizeCalculation: ({ headers }) => headers.reduce((sum, text) => sum + text.length, 0),
  })

  /** Repeats the answer if this request has been admitted before. Returns whether it did. */
  repeatAnswer(request: SiteRequest): boolean {
    const key = answerKeyOf(request)
    const answer = key === undefined ? undefined : this.answers.get(key)
    if (answer === undefined || ++answer.repeats > MAX_REPEATS) return false
    request.downstream.res.writeHead(200, answer.headers).end()
    return true
  }

  /** The edge does not send the body. So the arguments are opaque bytes, in which no rule can find a field. */
  async readArgs(): Promise<Buffer> {
    return Buffer.alloc(0)
  }

  prepare(request: SiteRequest, caller?: Caller): PreparedSiteRequest {
    return {
      forward: async (draw): Promise<Outcome> => this.allow(request, caller, draw),
      release: (): void => undefined,
      abort: (): void => undefined,
    }
  }

  refuse(request: SiteRequest, rendered: SiteRefusal): void {
    const { site, downstream } = request
    const { status, headers, body } = rendered
    if (site.config.forward_auth !== 'nginx') {
      sendToClient(request, rendered)
      return
    }
    // nginx passes on only 401 and 403, and no body. The recipe puts the status and the body back.
    const { budget: _budget, admission: _admission, ...brief } = JSON.parse(body)
    const whole = asciiJson(body.trim())
    const problem = whole.length > MAX_PROBLEM_LENGTH ? asciiJson(JSON.stringify(brief)) : whole
    const restored = [...headers, 'metegate-status', String(status), 'metegate-problem', problem]
    if (wantsPage(downstream.req)) restored.push('metegate-page', refusalPage(request, rendered.refusal, undefined))
    downstream.res.writeHead(403, withHeader(restored, 'content-length', '0')).end()
  }

  /** Edges other than Envoy forward after any 2xx, so they get a 403, which their recipe turns back into a 204. */
  preflight({ site, downstream: { req, res } }: SiteRequest): void {
    const status = site.config.forward_auth === 'envoy' ? 204 : 403
    res.writeHead(status, [...preflightHeaders(req), 'metegate-status', '204', 'content-length', '0']).end()
  }

  private allow(request: SiteRequest, caller: Caller | undefined, draw: Draw | undefined): Outcome {
    const { req, res } = request.downstream
    const authorization = headerIn(req.headers, 'authorization')
    const caching = holdsContract(caller) ? 'private' : ''
    // Every header is sent even when empty: for one that is missing, an edge may pass on the client's own.
    const headers = identityHeaders(caller?.grant)
    headers.push('content-length', '0', 'metegate-cache-control', caching)
    headers.push('authorization', isOurToken(authorization) ? '' : (authorization ?? ''))
    if (caching !== '') headers.push('cache-control', caching)
    if (request.site.config.forward_auth === 'envoy') {
      const hidden = isOurToken(authorization) ? 'metegate-authorization,authorization' : 'metegate-authorization'
      headers.push('x-envoy-auth-headers-to-remove', hidden)
    }
    if (draw !== undefined) addRateLimit(headers, draw.remaining)
    const key = answerKeyOf(request)
    if (key !== undefined && draw !== undefined) this.answers.set(key, { headers, repeats: 0 })
    res.writeHead(200, headers).end()
    return { sent: 'yes' }
  }
}

/** The key of a request's answer. Only nginx has one, since only its recipe replaces the client's `X-Request-Id`. */
function answerKeyOf({ site, downstream }: SiteRequest): string | undefined {
  const { headers, target, method } = downstream.req
  const id = site.config.forward_auth === 'nginx' ? headerIn(headers, 'x-request-id') : undefined
  if (!id) return id
  const credentials = [headerIn(headers, 'authorization'), headerIn(headers, TOKEN_HEADER)]
  return digestOf(JSON.stringify([site.name, id, method, target, ...credentials]))
}

/** Escapes all but printable ASCII, so that the JSON can be a header's value. */
function asciiJson(json: string): string {
  return json.replace(/[^\x20-\x7e]/g, (character) => `\\u${character.charCodeAt(0).toString(16).padStart(4, '0')}`)
}
