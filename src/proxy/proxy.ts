import type { Socket } from 'node:net'
import type { ApisDoor } from '../doors/apis/door.js'
import type { EgressDoor } from '../doors/egress/door.js'
import { TUNNEL_OPENED } from '../doors/egress/tunnel.js'
import type { ModelsDoor } from '../doors/models/door.js'
import type { Caller } from '../gate/authenticate.js'
import type { ServicesWith } from '../gate/open.js'
import { Refusal } from '../grants/refusal.js'
import { basicCredentials, bearerToken, headerIn } from '../http/headers.js'
import type { HttpConnection, HttpRequest, HttpResponse } from '../http/message.js'
import type { Listener } from '../http/server/listener.js'
import { sendRefusal } from '../http/server/refusal-response.js'
import { DownstreamRequest } from '../relay/downstream-request.js'
import type { CertificateAuthority } from './certificate-authority.js'
import { intercept } from './intercept.js'
import { readConnectTarget, TargetReader, type TunnelContext } from './target.js'

/** How long a tunnel outlives its grant, so that the requests inside are told why they end. The value is a round guess. */
const TUNNEL_GRACE_MS = 500

/** What the proxy remembers about one client connection, or about the inside of one tunnel. */
interface ProxyConnection {
  targets: TargetReader
  /** In a tunnel, the token of its `CONNECT`. Each request inside is identified afresh, since a token may expire. */
  token?: string | undefined
}

/** The forward proxy on the gateway port. It works out who asks for which URL, and hands the request to a door. */
export class ForwardProxy {
  private readonly connections = new WeakMap<HttpConnection, ProxyConnection>()

  constructor(
    private readonly services: ServicesWith<'gate' | 'queries' | 'activeRequests'>,
    private readonly authority: CertificateAuthority,
    private readonly egress: EgressDoor,
    private readonly apis: ApisDoor,
    private readonly models: ModelsDoor,
  ) {}

  /** Gives the request as the gateway's own routes are to see it, or undefined if it is for the proxy to `handle`. */
  asOwnRequest(req: HttpRequest): HttpRequest | undefined {
    if (this.tunnelOf(req) !== undefined) return undefined
    return req.target.startsWith('/') || req.target === '*' ? req : unwrapOwnRoute(req)
  }

  /** Gives a proxied request to the door of the provider or the API that has its URL, or else to the egress door. */
  async handle(req: HttpRequest, res: HttpResponse): Promise<void> {
    // Only a tunnel's connection has a token. Outside a tunnel, each request brings its own.
    const { targets, token = proxyToken(req) } = this.stateOf(req.connection)
    const caller = await this.services.gate.identify(token)
    const target = targets.read(req.target, headerIn(req.headers, 'host'))
    let refusal: Refusal | undefined
    if (caller instanceof Refusal) refusal = await this.refuse(undefined, req, caller)
    else if (target instanceof Refusal) refusal = await this.refuse(caller, req, target)
    else {
      const downstream = new DownstreamRequest(req, res)
      const api = this.apis.find(caller, target.url, target.path)
      const found = this.models.find(caller, req.method, target.url, target.path)
      // A URL that is under both `models` and `apis` is metered as a model for the grants that name the provider.
      if (found !== undefined && (found.isMeant || api === undefined)) {
        return this.models.call(caller, downstream, found.provider, found.target)
      }
      if (api !== undefined) return this.apis.call(caller, downstream, api, target.path)
      refusal = await this.egress.handleProxied(caller, token, downstream, target.origin, target.path)
    }
    if (refusal === undefined) return
    // Only a new `CONNECT` can bring another token.
    if (targets.tunnel !== undefined && refusal.next === 'authenticate') res.disableKeepAlive()
    sendRefusal(res, refusal, 'proxy')
  }

  /**
   * Answers a `CONNECT`. The port reads the requests inside a tunnel too, so they are under the same limits.
   * Clients hide the body of a failed `CONNECT`, so anyone with a token gets a tunnel, and is refused inside it.
   * Nothing is looked up or dialled until a request in it has been matched to an allowance.
   */
  async connect(
    port: Listener,
    req: HttpRequest,
    socket: Socket,
    headerRefusal: Refusal | undefined,
  ): Promise<Refusal | undefined> {
    const token = proxyToken(req)
    const caller = headerRefusal ?? (await this.services.gate.identify(token))
    // Clients such as git learn from this answer that a token is wanted, so it is no event for the ledger.
    if (caller instanceof Refusal) return token === undefined ? caller : this.refuse(undefined, req, caller)
    const isNested = this.tunnelOf(req) !== undefined
    const url = isNested
      ? new Refusal('invalid_request', 'A tunnel cannot hold another.')
      : readConnectTarget(req.target)
    if (url instanceof Refusal) return this.refuse(caller, req, url)
    if (this.egress.isTunnelled(url) && !this.models.serves(url)) return this.egress.tunnel(caller, url, socket)

    const hasEnded = (await this.services.queries.ended(caller.grant)) !== undefined
    if (socket.destroyed) return undefined
    if (!hasEnded) {
      const closeSoon = (): void => void setTimeout(() => socket.destroy(), TUNNEL_GRACE_MS).unref()
      socket.once('close', this.services.activeRequests.onGrantEnd(caller.grant, closeSoon))
    }
    socket.write(TUNNEL_OPENED)
    const inside = await intercept(socket, url, this.authority, this.services.log)
    if (inside === undefined) return undefined
    this.connections.set(port.adopt(inside.socket), { targets: new TargetReader(inside), token })
    return undefined
  }

  private stateOf(connection: HttpConnection): ProxyConnection {
    let state = this.connections.get(connection)
    if (state === undefined) {
      state = { targets: new TargetReader() }
      this.connections.set(connection, state)
    }
    return state
  }

  private tunnelOf({ connection }: HttpRequest): TunnelContext | undefined {
    return this.connections.get(connection)?.targets.tunnel
  }

  private refuse(caller: Caller | undefined, req: HttpRequest, why: Refusal): Promise<Refusal> {
    const tunnelOrigin = this.tunnelOf(req)?.connectedTo.origin ?? ''
    // A user name and password in the URL are kept out of the ledger.
    const target = tunnelOrigin + req.target.replace(/\/\/[^/]*@/, '//')
    return this.services.gate.refuse(caller, { door: 'egress', method: req.method, target }, why)
  }
}

/**
 * curl cannot leave one port out of `http_proxy`, so it asks the proxy for the gateway's own routes too. Such a request
 * has its token in both `Authorization` and `Proxy-Authorization`, and its URL names this port. A relay or a container
 * may change the port, so the one in a proxy user name such as `port8080` counts too (see `cli/run/environment.ts`).
 * The request is served here under its plain target, and nothing is forwarded. Any other request gives undefined.
 */
function unwrapOwnRoute(req: HttpRequest): HttpRequest | undefined {
  const token = bearerToken(headerIn(req.headers, 'authorization')) ?? modelKey(req)
  if (token === undefined) return undefined
  const [, port, target] = /^http:\/\/[^/]+:(\d+)(\/(?:v1|api|mcp|models)\b.*)$/s.exec(req.target) ?? []
  const isOwnPort =
    Number(port) === req.connection.localPort || basicCredentials(proxyAuthorization(req))?.startsWith(`port${port}:`)
  return target !== undefined && isOwnPort && token === proxyToken(req) ? { ...req, target } : undefined
}

/** The token is sent as `Bearer TOKEN`, or as a Basic password. `http://TOKEN@proxy` leaves it in the user's place. */
function proxyToken(req: HttpRequest): string | undefined {
  const authorization = proxyAuthorization(req)
  const pair = basicCredentials(authorization)
  if (pair === undefined) return bearerToken(authorization)
  const colon = pair.indexOf(':')
  return pair.slice(colon + 1) || pair.slice(0, colon) || undefined
}

/** Anthropic's and Google's clients put their key in a header of their own. */
function modelKey({ headers }: HttpRequest): string | undefined {
  return headerIn(headers, 'x-api-key') ?? headerIn(headers, 'x-goog-api-key')
}

function proxyAuthorization({ headers }: HttpRequest): string | undefined {
  return headerIn(headers, 'proxy-authorization')
}
