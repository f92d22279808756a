import { once } from 'node:events'
import { connect } from 'node:net'
import { expect, test } from 'vitest'
import { Listener } from '#metegate/http/server/listener'
import { partial } from '../support/narrow.js'

test('a crowd of new connections gets in without waiting behind those that are busy', async () => {
  const CROWD = 400
  let served = 0
  const listener = new Listener(
    (_req, res) => {
      served++
      res.end('ok')
    },
    partial({ error: console.error }),
  )
  await listener.listen({ host: '127.0.0.1', port: 0 })
  const sockets = Array.from({ length: CROWD }, () => {
    const socket = connect(listener.port, '127.0.0.1')
    const ask = () => socket.write('GET / HTTP/1.1\r\nHost: here\r\n\r\n')
    return socket.on('connect', ask).on('data', ask)
  })
  await Promise.all(sockets.map((socket) => once(socket, 'data')))
  for (const socket of sockets) socket.destroy()
  listener.close()
  // With one let in each turn, the first would be served hundreds of times before the last was served once.
  expect(served).toBeLessThan(CROWD * 20)
})
