import { once } from 'node:events'
import net from 'node:net'
import { Duplex, PassThrough } from 'node:stream'
import tls from 'node:tls'
import fc from 'fast-check'
import { expect, onTestFinished, test } from 'vitest'
import { planNetwork } from '#metegate/sandbox/network/plan'
import { answerQuery } from '#metegate/sandbox/network/resolver'
import { isPartialRecord, serverNameIn } from '#metegate/sandbox/network/server-name'
import { portOf } from '../support/http.js'

async function clientHello(servername): Promise<Buffer> {
  const sent = new PassThrough()
  const socket = tls.connect({ servername, socket: Duplex.from({ readable: new PassThrough(), writable: sent }) })
  socket.on('error', () => undefined)
  const [hello] = await once(sent, 'data')
  return hello
}

test('the server name is read from a whole ClientHello, and only if it is a host name', async () => {
  const hello = await clientHello('docs.example.com')
  expect([1, 5, hello.length - 1, hello.length].map((end) => isPartialRecord(hello.subarray(0, end)))).toEqual([
    true,
    true,
    true,
    false,
  ])
  expect(serverNameIn(hello)).toBe('docs.example.com')
  expect(serverNameIn(await clientHello('a HTTP/1.1\r\nX: y'))).toBeUndefined()
  expect(serverNameIn(await clientHello(undefined))).toBeUndefined()
})

test('no bytes make the resolver or the reader of server names throw', () => {
  const property = fc.property(fc.uint8Array({ maxLength: 120, max: 24, size: 'max' }), (bytes) => {
    expect(() => [answerQuery(Buffer.from(bytes)), serverNameIn(Buffer.from([0x16, ...bytes]))]).not.toThrow()
  })
  fc.assert(property, { seed: 1, numRuns: 1000 })
})

test("a loopback host with every port gets those that are open, but never the gateway's own", async () => {
  const servers = [1, 2].map(() => net.createServer().listen(0, '127.0.0.1'))
  await Promise.all(servers.map((server) => once(server, 'listening')))
  onTestFinished(() => servers.forEach((server) => void server.close()))
  const [service, admin] = servers.map(portOf)
  const ports = planNetwork([{ host: '127.0.0.1' }], [7400, admin]).listeners.map(({ port }) => port)
  expect(ports).toContain(service)
  expect(ports).not.toContain(admin)
  expect(planNetwork([{ host: 'wiki.example.com' }], [7400]).listeners.map(({ port }) => port)).toEqual([80, 443])
})
