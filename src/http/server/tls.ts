import type { Server } from 'node:http'
import type { Socket } from 'node:net'
import { createServer, TLSSocket } from 'node:tls'
import type { Logger } from 'pino'
import { type Certificate, readCertificate } from '../../config/sections/tls.js'

/** How long a client may hold a connection without finishing its handshake. The value is a round guess. */
const HANDSHAKE_TIMEOUT_MS = 10_000
/** How often the files are read again, which is how soon a renewed certificate is in use. */
const REREAD_EVERY_MS = 2000

/**
 * Puts a handshake in front of an HTTP server's parser. An `https.Server` would not do: a socket that is handed back
 * to be read again, such as the inside of a tunnel, would be asked for a second handshake.
 */
export function terminateTls(server: Server, files: Certificate, log: Logger): void {
  let pair = readCertificate(files)
  const tls = createServer({ ...pair, ALPNProtocols: ['http/1.1'], handshakeTimeout: HANDSHAKE_TIMEOUT_MS })
  // Node's own listener, which starts the parser, is the first. The cast is needed since listeners come untyped.
  const parser = server.listeners('connection')[0] as (socket: Socket) => void
  const parse = (socket: Socket): void => parser.call(server, socket)
  server.off('connection', parser)
  server.on('connection', (socket) => {
    if (socket instanceof TLSSocket) parse(socket)
    else if (!socket.destroyed) tls.emit('connection', socket)
  })
  tls.on('secureConnection', parse)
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
}
