import type { IncomingMessage, Server, ServerResponse } from 'node:http'
import type { Socket } from 'node:net'
import type { ApisDoor } from '../doors/apis/door.js'
import type { EgressDoor } from '../doors/egress/door.js'
import { TUNNEL_OPENED } from '../doors/egress/tunnel.js'
import type { Caller } from '../gate/authenticate.js'
import type { ServicesWith } from '../gate/open.js'
import { Refusal } from '../grants/refusal.js'
import { bearerToken } from '../http/headers.js'
import { flawIn, responseOn, takeOver } from '../http/server/listener.js'
import { sendRefusal } from '../http/server/refusal-response.js'
import { DownstreamRequest } from '../relay/downstream-request.js'
import { refusalForFault } from '../store/faults.js'
import type { CertificateAuthority } from './certificate-authority.js'
import { intercept } from './intercept.js'
import { readConnectTarget, TargetReader, type TunnelContext } from './target.js'

/** When a grant ends, its requests are told why before their tunnel is closed. */
const TUNNEL_GRACE_MS = 500

interface ProxyConnection {
  targets: TargetReader
  /** Of the `CONNECT`, for a tunnel. Each request inside is identified afresh, since a token may expire. */
  token?: string | undefined
}

/** The forward proxy on the gateway port. It works out who asks for which URL, and hands the request to a door. */
export class ForwardProxy {
  private readonly connections = new WeakMap<Socket, ProxyConnection>()

  constructor(
    private readonly services: ServicesWith<'gate' | 'queries' | 'activeRequests'>,
    private readonly authority: CertificateAuthority,
    private readonly egress: EgressDoor,
    private readonly apis: ApisDoor,
  ) {}

  /** Requests inside a tunnel are read by the same server as any other, and so under the same limits. */
  attach(server: Server): void {
    server.on('connect', (req: IncomingMessage, _socket, head: Buffer) => {
      const { socket } = req
      if (!takeOver(socket, head)) return
      this.connect(server, req)
        .catch((error) => refusalForFault(error, this.services.log))
        .then((refusal) => refusal && !socket.destroyed && sendRefusal(responseOn(req), refusal, undefined, true))
    })
  }

  /** Whether the request is for the proxy, and not for one of the gateway's own routes. */
  takes(req: IncomingMessage): boolean {
    if (this.enclosureOf(req) !== undefined) return true
    return !(req.url?.startsWith('/') || req.url === '*' || unwrapOwnRoute(req))
  }

  async handle(req: IncomingMessage, res: ServerResponse): Promise<void> {
    const { targets, token = proxyToken(req) } = this.connections.get(req.socket) ?? this.stateFor(req.socket)
    const caller = await this.services.gate.identify(token)
    const target = targets.read(req.url ?? '', req.headers.host)
    let refusal: Refusal | undefined
    if (caller instanceof Refusal) refusal = await this.refuse(undefined, req, caller)
    else if (target instanceof Refusal) refusal = await this.refuse(caller, req, target)
    else {
      const downstream = new DownstreamRequest(req, res)
      const api = this.apis.find(caller, target.url, target.path)
      if (api !== undefined) return this.apis.call(caller, downstream, api, target.path)
      refusal = await this.egress.relay(caller, token, downstream, target.origin, target.path)
    }
    if (refusal === undefined) return
    // Only a new `CONNECT` can bring another token.
    if (targets.enclosure !== undefined && refusal.next === 'authenticate') res.shouldKeepAlive = false
    sendRefusal(res, refusal, undefined, true)
  }

  /**
   * Clients hide the body of a failed `CONNECT`, so anyone with a token gets a tunnel, and is refused inside it.
   * Nothing is looked up or dialled until a request in it has been matched to an allowance.
   */
  private async connect(server: Server, req: IncomingMessage): Promise<Refusal | undefined> {
    const { socket } = req
    const token = proxyToken(req)
    const caller = flawIn(req.rawHeaders) ?? (await this.services.gate.identify(token))
    // Clients such as git learn from this answer that a token is wanted, so it is no event for the ledger.
    if (caller instanceof Refusal) return token === undefined ? caller : this.refuse(undefined, req, caller)
    const isNested = this.enclosureOf(req) !== undefined
    const url = isNested
      ? new Refusal('invalid_request', 'A tunnel cannot hold another.')
      : readConnectTarget(req.url ?? '')
    if (url instanceof Refusal) return this.refuse(caller, req, url)
    if (this.egress.isTunnelled(url)) return this.egress.tunnel(caller, url, socket)

    const hasEnded = (await this.services.queries.ended(caller.grant)) !== undefined
    if (socket.destroyed) return undefined
    if (!hasEnded) {
      const cut = (): void => void setTimeout(() => socket.destroy(), TUNNEL_GRACE_MS).unref()
      socket.once('close', this.services.activeRequests.onGrantEnd(caller.grant, cut))
    }
    socket.write(TUNNEL_OPENED)
    const inside = await intercept(socket, url, this.authority, this.services.log)
    if (inside === undefined) return undefined
    this.connections.set(inside.socket, { targets: new TargetReader(inside), token })
    server.emit('connection', inside.socket)
    return undefined
  }

  private stateFor(socket: Socket): ProxyConnection {
    const connection = { targets: new TargetReader() }
    this.connections.set(socket, connection)
    return connection
  }

  private enclosureOf({ socket }: IncomingMessage): TunnelContext | undefined {
    return this.connections.get(socket)?.targets.enclosure
  }

  private refuse(caller: Caller | undefined, req: IncomingMessage, why: Refusal): Promise<Refusal> {
    const enclosing = this.enclosureOf(req)?.connectedTo.origin ?? ''
    const target = enclosing + (req.url ?? '').replace(/\/\/[^/]*@/, '//')
    return this.services.gate.refuse(caller, { door: 'egress', method: req.method ?? '', target }, why)
  }
}

/**
 * curl cannot leave one port out of `http_proxy`, so it asks the proxy for the gateway's own routes too. Such a request
 * shows its token twice, and names this port or the one in its proxy user name. It is given its plain target and served
 * here; nothing is forwarded.
 */
function unwrapOwnRoute(req: IncomingMessage): boolean {
  const { authorization } = req.headers
  if (authorization === undefined) return false
  const [, port, target] = /^http:\/\/[^/]+:(\d+)(\/(?:v1|api|mcp)\b.*)$/s.exec(req.url ?? '') ?? []
  const token = bearerToken(authorization)
  const isOwnPort = Number(port) === req.socket.localPort || basicPair(req)?.startsWith(`port${port}:`)
  if (!isOwnPort || token === undefined || token !== proxyToken(req)) return false
  req.url = target
  return true
}

/** `Bearer TOKEN`, or Basic with the token as the password. `http://TOKEN@proxy` leaves it in the user's place. */
function proxyToken(req: IncomingMessage): string | undefined {
  const pair = basicPair(req)
  if (pair === undefined) return bearerToken(req.headers['proxy-authorization'])
  const colon = pair.indexOf(':')
  return pair.slice(colon + 1) || pair.slice(0, colon) || undefined
}

function basicPair({ headers }: IncomingMessage): string | undefined {
  const value = headers['proxy-authorization']
  return value?.slice(0, 6).toLowerCase() === 'basic '
    ? Buffer.from(value.slice(6), 'base64').toString('latin1')
    : undefined
}
