// The floor for anything built on node:http and undici: a relay that checks and records nothing.
import { createServer } from 'node:http'
import { Pool } from 'undici'

const [port, origin] = process.argv.slice(2)
const pool = new Pool(origin)

createServer((req, res) => {
  const { host: _host, connection: _connection, ...headers } = req.headers
  pool.dispatch(
    { method: req.method, path: req.url, headers },
    {
      onConnect() {},
      onHeaders(status, raw, resume) {
        res
          .writeHead(
            status,
            raw.map((part) => part.toString('latin1')),
          )
          .on('drain', resume)
        return true
      },
      onData: (chunk) => res.write(chunk),
      onComplete: () => res.end(),
      onError: () => res.destroy(),
    },
  )
}).listen(Number(port), '127.0.0.1')
