import { isIPv6, type Server, type Socket } from 'node:net'
import type { PlannedListener } from './plan.js'
import { isPartialRecord, serverNameIn } from './server-name.js'
import { joinSockets, MAX_CONNECTIONS } from './splice.js'

/** The most that is read of a connection before it is passed on. It is more than the gateway takes in a head. */
const MAX_START_BYTES = 128 * 1024
const END_OF_HEAD = '\r\n\r\n'
/** A request for the proxy. Any other request on the gateway port is for the gateway's own routes. */
const PROXY_REQUEST = /^(CONNECT |\S+ https?:\/\/)/i

/**
 * Takes a sandbox's connections to the gateway, with the token of its grant. The relay decides nothing: it only says
 * where each connection was going, and the gateway judges the requests inside.
 */
export class NetworkRelay {
  private readonly servers: Server[] = []
  private readonly sockets = new Set<Socket>()
  private credentials = ''

  /** `dial` opens a connection to the gateway port. Without a `token`, each client must bring its own. */
  constructor(
    private readonly dial: () => Socket,
    token: string | undefined,
  ) {
    if (token !== undefined) this.useToken(token)
  }

  /** New connections get this token. Those that are open keep theirs. */
  useToken(token: string): void {
    this.credentials = `Proxy-Authorization: Bearer ${token}\r\n`
  }

  /** Serves the gateway port. A client that uses it as its proxy need not send credentials. */
  serveGateway(server: Server): void {
    this.serve(server, async (client) => {
      const start = await readStart(client, (bytes) => !bytes.includes(END_OF_HEAD) && !bytes.includes('\n\n'))
      if (start === undefined) return
      client.unshift(this.withCredentials(start))
      joinSockets(client, this.dial())
    })
  }

  /** Serves a listener that stands in for another host, to a client that knows nothing of the proxy. */
  serveHost(server: Server, { address, port, tunnelTo }: PlannedListener): void {
    this.serve(server, async (client) => {
      const start = tunnelTo === undefined ? await readStart(client, isPartialRecord) : Buffer.alloc(0)
      if (start === undefined) return
      // The gateway judges a tunnel to an address by the `Host` header inside, so plain HTTP needs no name here.
      const host = tunnelTo ?? serverNameIn(start) ?? address
      const tunnel = await this.openTunnel(`${isIPv6(host) ? `[${host}]` : host}:${port}`, client)
      if (tunnel === undefined) return void client.destroy()
      client.unshift(start)
      joinSockets(client, tunnel)
    })
  }

  close(): void {
    for (const server of this.servers) server.close()
    for (const socket of this.sockets) socket.destroy()
  }

  private serve(server: Server, relay: (client: Socket) => Promise<void>): void {
    this.servers.push(server)
    // A connection that could not be accepted is lost, and the listener goes on.
    server.on('error', () => undefined)
    server.on('connection', (client) => {
      if (this.sockets.size >= MAX_CONNECTIONS) return void client.destroy()
      this.sockets.add(client)
      client.allowHalfOpen = true
      client.on('error', () => client.destroy()).once('close', () => this.sockets.delete(client))
      void relay(client)
    })
  }

  /** Adds the token to a connection's first request, if that is for the proxy and has no token of its own. */
  private withCredentials(start: Buffer): Buffer {
    const head = start.toString('latin1', 0, Math.max(0, start.indexOf(END_OF_HEAD)))
    if (!PROXY_REQUEST.test(head) || /^proxy-authorization:/im.test(head)) return start
    // Later requests are not read here and would have no token, so only a tunnel is kept open.
    const added = this.credentials + (head.startsWith('CONNECT ') ? '' : 'Connection: close\r\n')
    const headers = start.indexOf('\r\n') + 2
    return Buffer.concat([start.subarray(0, headers), Buffer.from(added), start.subarray(headers)])
  }

  /** Returns undefined if the gateway refuses the tunnel, or if either side leaves first. */
  private async openTunnel(authority: string, client: Socket): Promise<Socket | undefined> {
    const gateway = this.dial()
    const hangUp = (): void => void gateway.destroy()
    client.once('close', hangUp)
    gateway.on('error', hangUp).write(`CONNECT ${authority} HTTP/1.1\r\nHost: ${authority}\r\n${this.credentials}\r\n`)
    const reply = await readStart(gateway, (bytes) => !bytes.includes(END_OF_HEAD))
    client.off('close', hangUp)
    if (reply?.toString('latin1', 0, 13) !== 'HTTP/1.1 200 ') return void gateway.destroy()
    gateway.unshift(reply.subarray(reply.indexOf(END_OF_HEAD) + END_OF_HEAD.length))
    return gateway
  }
}

/** Reads while `needsMore`, and leaves the socket paused. A socket that ends before that is closed, and gives undefined. */
function readStart(socket: Socket, needsMore: (start: Buffer) => boolean): Promise<Buffer | undefined> {
  return new Promise((resolve) => {
    let start = Buffer.alloc(0)
    const onEnd = (): void => {
      socket.destroy()
      resolve(undefined)
    }
    const onData = (chunk: Buffer): void => {
      start = Buffer.concat([start, chunk])
      if (start.length < MAX_START_BYTES && needsMore(start)) return
      socket.pause().off('data', onData).off('end', onEnd).off('close', onEnd)
      resolve(start)
    }
    socket.on('data', onData).once('end', onEnd).once('close', onEnd)
  })
}
