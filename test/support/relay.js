// Joins loopback ports and Unix sockets, which is how a test reaches into and out of a network namespace.
import { once } from 'node:events'
import net from 'node:net'
import { fileURLToPath } from 'node:url'

/** Passes each connection at `from` on to `to`. Each is a port on loopback or the path of a socket. */
export async function relay(from, to) {
  const addressOf = (end) => (typeof end === 'number' ? { host: '127.0.0.1', port: end } : { path: end })
  const server = net.createServer({ noDelay: true }, (socket) => {
    const onward = net.connect({ ...addressOf(to), noDelay: true }).on('error', () => socket.destroy())
    socket.on('error', () => onward.destroy())
    socket.pipe(onward).pipe(socket)
  })
  await once(server.listen(addressOf(from)), 'listening')
  return server
}

// As a program, it takes a JSON list of such pairs, and runs until its standard input ends.
if (process.argv[1] === fileURLToPath(import.meta.url)) {
  for (const [from, to] of JSON.parse(process.argv[2])) await relay(from, to)
  process.stdin.resume().on('end', () => process.exit())
  process.stdout.write('ready\n')
}
