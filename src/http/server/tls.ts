import type { Server, Socket } from 'node:net'
import { createServer } from 'node:tls'
import type { Logger } from 'pino'
import { type Certificate, readCertificate } from '../../config/sections/tls.js'

/** How long a client may hold a connection without finishing its handshake. The value is a round guess. */
const HANDSHAKE_TIMEOUT_MS = 10_000
/** How often the files are read again, which is how soon a renewed certificate is in use. */
const REREAD_EVERY_MS = 2000

/** Gives a function that runs the handshake on a socket that `server` has accepted, and passes the result to `serve`. */
export function terminateTls(
  server: Server,
  files: Certificate,
  log: Logger,
  serve: (socket: Socket) => void,
): (socket: Socket) => void {
  let pair = readCertificate(files)
  const tls = createServer({ ...pair, ALPNProtocols: ['http/1.1'], handshakeTimeout: HANDSHAKE_TIMEOUT_MS }, serve)
  tls.on('tlsClientError', (_error, socket) => socket.destroy())

  // Certificates are renewed in place, one file at a time. Until the two agree again, the old pair serves.
  let lastError = ''
  const timer = setInterval(() => {
    try {
      const renewed = readCertificate(files)
      if (!renewed.cert.equals(pair.cert)) tls.setSecureContext(renewed)
      pair = renewed
      lastError = ''
    } catch (error) {
      if (String(error) !== lastError) log.warn({ err: error }, 'the certificate was not replaced')
      lastError = String(error)
    }
  }, REREAD_EVERY_MS).unref()
  server.once('close', () => clearInterval(timer))
  return (socket) => tls.emit('connection', socket)
}
