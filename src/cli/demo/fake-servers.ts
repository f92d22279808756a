// The servers that the demo's agent works with. They know nothing of the gateway.
import { once } from 'node:events'
import { createServer, type RequestListener } from 'node:http'
import { json } from 'node:stream/consumers'

const EVENT_EVERY_MS = 150

export interface FakeServer {
  url: string
  host: string
  /** The paths that it has been asked for. */
  seen: string[]
  close(): void
}

/** Serves `handle` on a free port of loopback. */
export async function listen(handle: RequestListener): Promise<FakeServer> {
  const seen: string[] = []
  const server = createServer((req, res) => {
    seen.push(req.url ?? '')
    handle(req, res)
  })
  await once(server.listen(0, '127.0.0.1'), 'listening')
  const address = server.address()
  const host = `127.0.0.1:${typeof address === 'object' ? address?.port : address}`
  return { url: `http://${host}`, host, seen, close: () => server.close().closeAllConnections() }
}

/** A payment API that wants a key. */
export function billing(key: string): RequestListener {
  let events = 0
  return async (req, res) => {
    if (req.headers.authorization !== `Bearer ${key}`) return void res.writeHead(401).end('wrong key')
    if (req.url === '/events') {
      res.writeHead(200, { 'content-type': 'text/event-stream' })
      const timer = setInterval(() => res.write(`data: payment ${++events} cleared\n\n`), EVENT_EVERY_MS)
      return void res.on('close', () => clearInterval(timer))
    }
    if (req.url === '/whoami') return void res.end(`your key is ${key}`)
    if (req.method === 'POST') return void res.end(`refunded $${Reflect.get(Object(await json(req)), 'amount')}`)
    res.end(req.url === '/orders/1042' ? 'one teapot, $40' : "someone else's order")
  }
}

/** A carrier's public web site. */
export const carrier: RequestListener = (req, res) => {
  res.writeHead(200, { 'content-type': 'text/plain', 'cache-control': 'max-age=300' })
  res.end(req.url === '/robots.txt' ? 'User-agent: *\nDisallow: /internal/\n' : 'box dented in transit')
}

/** A maker's manuals, which stand behind the site door. */
export const manuals: RequestListener = (_req, res) => {
  res.end('breakage is refunded in full')
}
