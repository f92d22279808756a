// Answers the requests that Node's parser gives up on, which therefore reach no handler.
import { ServerResponse, STATUS_CODES } from 'node:http'
import type { Duplex } from 'node:stream'
import { Refusal } from '../../grants/refusal.js'
import { type HeaderList, headerPairs } from '../headers.js'
import { MAX_HEADER_BYTES } from './header-limits.js'
import { renderRefusal } from './refusal-response.js'

/**
 * How long a refused connection stays open. Closing on a client that is still sending would reset the connection, and
 * the client would never read why. The value is a round guess.
 */
const LINGER_MS = 2000

/** Handles a server's `clientError` as Node would, except that headers past the limit get a refusal that names it. */
export function answerParseError({ code }: NodeJS.ErrnoException, socket: Duplex): void {
  const isOverflow = code === 'HPE_HEADER_OVERFLOW'
  // The parser reports the overflow again for each packet that comes while the connection lingers.
  if (socket.writableEnded && isOverflow) return
  const openResponse =
    '_httpMessage' in socket && socket._httpMessage instanceof ServerResponse ? socket._httpMessage : undefined
  if (socket.writable && openResponse === undefined && isOverflow) {
    const detail = `The target and the headers are past the limit of ${MAX_HEADER_BYTES / 1024} KiB.`
    const { status, headers, body } = renderRefusal(new Refusal('too_many_headers', detail))
    socket.end(formatHead(status, headers) + body)
    setTimeout(() => socket.destroy(), LINGER_MS).unref()
    return
  }
  const status = code === 'ERR_HTTP_REQUEST_TIMEOUT' ? 408 : 400
  if (socket.writable && !openResponse?.headersSent) socket.write(formatHead(status, []))
  socket.destroy()
}

function formatHead(status: number, headers: HeaderList): string {
  const lines = headerPairs(headers).map(([name, value]) => `${name}: ${value}\r\n`)
  return `HTTP/1.1 ${status} ${STATUS_CODES[status]}\r\n${lines.join('')}connection: close\r\n\r\n`
}
