// The requests that the gateway makes for itself, whose responses are read whole.
import { once } from 'node:events'
import { createServer } from 'node:http'
import { gzipSync } from 'node:zlib'
import { exportJWK, generateKeyPair } from 'jose'
import { expect, onTestFinished, test } from 'vitest'
import { KeySet, KeysUnavailable } from '#metegate/auth/key-set'
import { sendAndRead, sendForStatus } from '#metegate/http/client/buffered'
import { Dialer } from '#metegate/http/client/dialer'

async function setUp(handle) {
  const server = createServer(handle).listen(0, '127.0.0.1')
  await once(server, 'listening')
  const dialer = new Dialer()
  onTestFinished(async () => {
    await dialer.close()
    server.close().closeAllConnections()
  })
  const { port } = Object(server.address())
  const request = { url: `http://127.0.0.1:${port}/`, addressPolicy: 'any' as const, headers: {}, timeoutMs: 10_000 }
  return { dialer, request }
}

test('a body is whole at the limit, and cut past it', async () => {
  const { dialer, request } = await setUp((_req, res) => res.end('12345'))
  expect(await sendAndRead(dialer, request, 5)).toMatchObject({ body: Buffer.from('12345'), truncated: false })
  expect(await sendAndRead(dialer, request, 4)).toMatchObject({ body: Buffer.from('1234'), truncated: true })
})

test('a server that does not answer in time fails the call', async () => {
  const { dialer, request } = await setUp(() => undefined)
  await expect(sendForStatus(dialer, { ...request, timeoutMs: 20 })).rejects.toMatchObject({ name: 'TimeoutError' })
})

test('a body that breaks fails a read, but not a call that needs only the status', async () => {
  const { dialer, request } = await setUp((_req, res) => res.writeHead(202).write('x', () => res.socket.end()))
  await expect(sendAndRead(dialer, request, 100)).rejects.toMatchObject({ code: 'ECONNRESET' })
  expect(await sendForStatus(dialer, request)).toBe(202)
})

test('a request names the gateway, unless it has a User-Agent of its own', async () => {
  const { dialer, request } = await setUp((req, res) => res.end(req.headersDistinct['user-agent'].join('|')))
  const agentFor = async (headers) => String((await sendAndRead(dialer, { ...request, headers }, 100)).body)
  expect(await agentFor({})).toMatch(/^Metegate\/\d+\.\d+\.\d+$/)
  expect(await agentFor({ 'User-Agent': 'mine' })).toBe('mine')
})

test('a key set may be compressed, and its limit applies to the decoded bytes', async () => {
  const keys = [await exportJWK((await generateKeyPair('ES256')).publicKey)]
  const { dialer, request } = await setUp((req, res) => {
    const padding = req.url === '/large' ? 'x'.repeat(600 * 1024) : ''
    res.writeHead(200, { 'content-encoding': 'gzip' }).end(gzipSync(JSON.stringify({ keys, padding })))
  })
  const issuer = { kind: 'jwt' as const, issuer: 'lab', subject: 'claims.sub', workload: 'claims.sub', public: false }
  const errors = []
  const countKeys = (path) =>
    new KeySet({ ...issuer, jwks: request.url + path }, dialer, (error) => errors.push(error)).use(
      async ({ byThumbprint }) => byThumbprint.size,
    )
  expect(await countKeys('small')).toBe(1)
  await expect(countKeys('large')).rejects.toThrow(KeysUnavailable)
  expect(String(errors)).toContain('more than the limit of 512 KiB')
})
