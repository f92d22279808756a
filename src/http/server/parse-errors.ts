// Requests that Node's parser gives up on, which therefore reach no handler.
import { ServerResponse, STATUS_CODES } from 'node:http'
import type { Duplex } from 'node:stream'
import { Refusal } from '../../grants/refusal.js'
import { renderRefusal } from './refusal-response.js'

export const MAX_HEADER_BYTES = 64 * 1024
/** Closing on a client that is still sending would reset the connection, and it would never read why. */
const LINGER_MS = 2000

/** For a server's `clientError`. It does as Node would, except that it names the limit on headers. */
export function refuseUnreadable({ code }: NodeJS.ErrnoException, socket: Duplex): void {
  if (socket.writableEnded && code === 'HPE_HEADER_OVERFLOW') return
  const reply =
    '_httpMessage' in socket && socket._httpMessage instanceof ServerResponse ? socket._httpMessage : undefined
  if (socket.writable && reply === undefined && code === 'HPE_HEADER_OVERFLOW') {
    const detail = `The target and the headers are past the limit of ${MAX_HEADER_BYTES / 1024} KiB.`
    const { status, headers, body } = renderRefusal(new Refusal('too_many_headers', detail))
    socket.end(head(status, headers) + body)
    setTimeout(() => socket.destroy(), LINGER_MS).unref()
    return
  }
  if (socket.writable && !reply?.headersSent) socket.write(head(code === 'ERR_HTTP_REQUEST_TIMEOUT' ? 408 : 400, {}))
  socket.destroy()
}

function head(status: number, headers: Record<string, string>): string {
  const lines = Object.entries(headers).map(([name, value]) => `${name}: ${value}\r\n`)
  return `HTTP/1.1 ${status} ${STATUS_CODES[status]}\r\n${lines.join('')}connection: close\r\n\r\n`
}
