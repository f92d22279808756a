import { once } from 'node:events'
import type { Socket } from 'node:net'
import { type SecureContext, TLSSocket } from 'node:tls'
import type { Logger } from 'pino'
import { withoutBrackets } from '../http/client/address.js'
import { logFault } from '../store/faults.js'
import type { CertificateAuthority } from './certificate-authority.js'
import { isHostName, type TunnelContext } from './target.js'

/** The first byte of a TLS connection (RFC 8446 §5.1). */
const TLS_HANDSHAKE_RECORD = 0x16
/** How long a tunnel may stay silent or in its handshake. It equals the time that a request has to send its headers. */
const HANDSHAKE_TIMEOUT_MS = 60_000

export interface Intercepted extends TunnelContext {
  /** The inside of the tunnel, which carries plain HTTP. */
  socket: Socket
}

/** Answers in the host's place inside an opened `CONNECT`. Gives undefined if the client leaves or distrusts our CA. */
export async function intercept(
  socket: Socket,
  connectedTo: URL,
  authority: CertificateAuthority,
  log: Logger,
): Promise<Intercepted | undefined> {
  const closing = new AbortController()
  const { signal } = closing
  const timer = setTimeout(() => socket.destroy(), HANDSHAKE_TIMEOUT_MS).unref()
  socket.once('close', () => closing.abort())
  const contextFor = async (name: string): Promise<SecureContext> => {
    try {
      return await authority.contextFor(name)
    } catch (error) {
      logFault(log, error, `no certificate was made for ${name}`)
      throw error
    }
  }
  try {
    await once(socket, 'readable', { signal })
    const first: Buffer | null = socket.read()
    if (first === null) throw new Error('the client sent nothing')
    socket.unshift(first)
    if (first[0] !== TLS_HANDSHAKE_RECORD) return { socket, connectedTo, serverName: undefined }
    const secureContext = await contextFor(withoutBrackets(connectedTo.hostname))
    signal.throwIfAborted()
    const secure = new TLSSocket(socket, {
      isServer: true,
      secureContext,
      ALPNProtocols: ['http/1.1'],
      SNICallback: (name: string, done: (error: Error | null, context?: SecureContext) => void) => {
        if (!isHostName(name)) done(new Error('the server name is not a host name'))
        else contextFor(name.toLowerCase()).then((context) => done(null, context), done)
      },
    })
    secure.on('error', () => secure.destroy())
    // Node reports a failed handshake only by this event, since no `tls.Server` owns the socket.
    secure.on('_tlsError', () => secure.destroy())
    await once(secure, 'secure', { signal })
    return { socket: secure, connectedTo, serverName: secure.servername || false }
  } catch {
    // The client left or broke off the handshake, or `contextFor` has logged its failure.
    socket.destroy()
    return undefined
  } finally {
    clearTimeout(timer)
  }
}
