// The floor for the gateway: a relay on its own connection layer that checks and records nothing.
import { pino } from 'pino'
import { Dialer } from '#metegate/http/client/dialer'
import { endToEnd } from '#metegate/http/headers'
import { Listener } from '#metegate/http/server/listener'
import { DownstreamResponse } from '#metegate/relay/downstream-response'

const [port, origin] = process.argv.slice(2)
const dialer = new Dialer()

const listener = new Listener(({ method, target: path, headers }, res) => {
  const call = dialer.send(
    { addressPolicy: 'private', origin, method, path, headers: endToEnd(headers), body: null, isRelayed: true },
    new DownstreamResponse(res, undefined, () => call.abort()),
  )
}, pino())
await listener.listen({ host: '127.0.0.1', port: Number(port) })
