// The servers that the demo's agent works with. They know nothing of the gateway.
import { json } from 'node:stream/consumers'
import { pino } from 'pino'
import { headerIn } from '../../http/headers.js'
import type { RequestHandler } from '../../http/message.js'
import { Listener } from '../../http/server/listener.js'

const EVENT_EVERY_MS = 150

export interface FakeServer {
  url: string
  host: string
  /** The paths that it has been asked for. */
  seen: string[]
  close(): void
}

/** Serves `handle` on a free port of loopback. */
export async function listen(handle: RequestHandler): Promise<FakeServer> {
  const seen: string[] = []
  const port = new Listener((req, res) => {
    seen.push(req.target)
    return handle(req, res)
  }, pino(process.stderr))
  const url = await port.listen({ host: '127.0.0.1', port: 0 })
  return { url, host: new URL(url).host, seen, close: () => port.close() }
}

/** A payment API that wants a key. */
export function billing(key: string): RequestHandler {
  let events = 0
  return async ({ target, headers, body }, res) => {
    if (headerIn(headers, 'authorization') !== `Bearer ${key}`) return res.writeHead(401, []).end('wrong key')
    if (target === '/events') {
      res.writeHead(200, ['content-type', 'text/event-stream'])
      const timer = setInterval(() => res.write(`data: payment ${++events} cleared\n\n`), EVENT_EVERY_MS)
      return res.on('close', () => clearInterval(timer))
    }
    if (target === '/whoami') return res.end(`your key is ${key}`)
    if (body !== undefined) {
      const refund = await json(body.stream(() => res.abort()))
      return res.end(`refunded $${Reflect.get(Object(refund), 'amount')}`)
    }
    res.end(target === '/orders/1042' ? 'one teapot, $40' : "someone else's order")
  }
}

/** A carrier's public web site. */
export const carrier: RequestHandler = (req, res) => {
  res.writeHead(200, ['content-type', 'text/plain', 'cache-control', 'max-age=300'])
  res.end(req.target === '/robots.txt' ? 'User-agent: *\nDisallow: /internal/\n' : 'box dented in transit')
}

/** A maker's manuals, which stand behind the site door. */
export const manuals: RequestHandler = (_req, res) => {
  res.end('breakage is refunded in full')
}
