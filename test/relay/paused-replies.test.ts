// A reply that is paused on its last byte, whose origin then closes the connection for being idle.

import { once } from 'node:events'
import { createServer } from 'node:net'
import { expect, onTestFinished, test } from 'vitest'
import { Dialer } from '#metegate/http/client/dialer'
import { portOf } from '../support/http.js'

test.each([
  ['a stated length', 'content-length: 5\r\n\r\nwhole'],
  ['chunks', 'transfer-encoding: chunked\r\n\r\n5\r\nwhole\r\n0\r\n\r\n'],
])('a reply with %s ends whole though its origin closes while it is paused', async (_framing, rest) => {
  const server = createServer().listen(0, '127.0.0.1')
  await once(server, 'listening')
  const dialer = new Dialer()
  onTestFinished(async () => {
    await dialer.close()
    server.close()
  })
  const origin = `http://127.0.0.1:${portOf(server)}`
  const heard = []
  const ending = new Promise((resolve) => {
    const sink = {
      head: () => undefined,
      data(chunk, resume) {
        heard.push({ text: String(chunk), resume })
        return false
      },
      end: () => resolve('ended'),
      fail: (why) => resolve(why.detail),
    }
    dialer.send({ addressPolicy: 'private', origin, method: 'GET', path: '/', headers: [], body: null }, sink)
  })
  const [socket] = await once(server, 'connection')
  await once(socket, 'data')
  await new Promise((sent) => socket.end(`HTTP/1.1 200 OK\r\n${rest}`, sent))
  await expect.poll(() => heard.map(({ text }) => text)).toEqual(['whole'])
  // A turn of the loop lets the end of the connection be read before the reply resumes.
  await new Promise(setImmediate)
  heard[0].resume()
  expect(await ending).toBe('ended')
})
