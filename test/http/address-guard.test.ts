import { once } from 'node:events'
import { createServer } from 'node:http'
import { describe, expect, onTestFinished, test } from 'vitest'
import { isPublicAddress, reachesListener } from '#metegate/http/client/address'
import { sendAndRead } from '#metegate/http/client/buffered'
import { AddressForbidden } from '#metegate/http/client/client'
import { Dialer } from '#metegate/http/client/dialer'
import { portOf } from '../support/http.js'

describe('addresses, as strings', () => {
  test.each([
    ...['0.0.0.0', '127.0.0.1', '127.9.9.9', '10.1.2.3', '172.16.0.1', '192.168.1.1', '169.254.169.254'],
    ...['100.100.100.200', '168.63.129.16', '192.0.0.192', '198.18.0.1', '224.0.0.1', '255.255.255.255'],
    ...['::', '::1', 'fe80::1%eth0', 'fd00:ec2::254', 'fec0::1', 'ff02::1', '2001:db8::1', '4000::1'],
    ...['::ffff:127.0.0.1', '::ffff:a9fe:a9fe', '::7f00:1', '::ffff:0:10.0.0.1', '::ffff:168.63.129.16'],
    ...['64:ff9b::10.0.0.1', '64:ff9b:1::808:808', '2002:7f00:1::', '2001::1', '2606:4700::5efe:10.0.0.1'],
    ...['', 'example.com'],
  ])('%s is not public', (address) => {
    expect(isPublicAddress(address)).toBe(false)
  })

  test.each(['8.8.8.8', '172.32.0.1', '2606:4700::1111', '::ffff:8.8.8.8', '64:ff9b::8.8.8.8'])(
    '%s is public',
    (address) => {
      expect(isPublicAddress(address)).toBe(true)
    },
  )

  test.each([
    ['127.0.0.1', '127.0.0.1', true],
    ['::ffff:7f00:1', '127.0.0.1', true],
    ['0.0.0.0', '127.0.0.1', true],
    ['::', '::1', true],
    ['127.0.0.2', '127.0.0.1', false],
    ['127.0.0.2', '0.0.0.0', true],
    ['10.0.0.5', '::', true],
    ['fe80::5%eth0', '::', true],
    ['10.0.0.6', '0.0.0.0', false],
  ])('a dial to %s reaches a listener on %s: %s', (address, bound, reaches) => {
    const local = () => ['10.0.0.5', 'fe80::5']
    expect(reachesListener({ address, port: 7400 }, { address: bound, port: 7400 }, local)).toBe(reaches)
    expect(reachesListener({ address, port: 7402 }, { address: bound, port: 7400 }, local)).toBe(false)
  })
})

describe('the dialler', () => {
  async function setUp() {
    const seen = { connections: 0, lookups: 0 }
    const server = createServer((request, response) => response.end(request.headers.host))
    server.on('connection', () => seen.connections++)
    await once(server.listen(0, '127.0.0.1'), 'listening')
    const dialler = new Dialer(async () => {
      seen.lookups++
      return [{ address: '127.0.0.1', family: 4 }]
    })
    onTestFinished(async () => {
      await dialler.close()
      server.close()
    })
    const port = portOf(server)
    const get = async (host, reach) => {
      const request = { url: `http://${host}:${port}`, addressPolicy: reach, headers: {}, timeoutMs: 10_000 }
      return String((await sendAndRead(dialler, request, 1000)).body)
    }
    return { dialler, server, port, seen, get }
  }

  test('dials the address that it checked, and keeps the name in the request', async () => {
    const { dialler, port, seen, get } = await setUp()
    await dialler.check('docs.test', port, 'private')
    expect(await get('docs.test', 'private')).toBe(`docs.test:${port}`)
    expect(seen).toEqual({ connections: 1, lookups: 1 })
  })

  test.each(['docs.test', '127.0.0.1', '2130706433', '0x7f.1', '[::ffff:127.0.0.1]'])(
    'opens no connection to %s for a public request',
    async (host) => {
      const { seen, get } = await setUp()
      await expect(get(host, 'public')).rejects.toThrow(AddressForbidden)
      expect(seen.connections).toBe(0)
    },
  )

  test('a public request does not reuse the connection of a private one', async () => {
    const { get } = await setUp()
    await get('docs.test', 'private')
    await expect(get('docs.test', 'public')).rejects.toThrow(AddressForbidden)
  })

  test('never dials one of our own ports', async () => {
    const { dialler, server, port, seen, get } = await setUp()
    dialler.forbidOwnPort(server)
    await expect(get('docs.test', 'private')).rejects.toThrow(/own ports/)
    await expect(get('127.0.0.1', 'private')).rejects.toThrow(/own ports/)
    await expect(dialler.connect('127.0.0.1', port, 'private')).rejects.toThrow(/own ports/)
    expect(seen.connections).toBe(0)
  })

  test('the policy of the webhook and of key sets reaches our own ports', async () => {
    const { dialler, server, port, get } = await setUp()
    dialler.forbidOwnPort(server)
    expect(await get('127.0.0.1', 'any')).toBe(`127.0.0.1:${port}`)
    await expect(get('docs.test', 'private')).rejects.toThrow(/own ports/)
  })

  test('one private address among public ones forbids the name', async () => {
    const dialler = new Dialer(async () => ['8.8.8.8', '10.0.0.1'].map((address) => ({ address, family: 4 })))
    await expect(dialler.check('docs.test', 443, 'public')).rejects.toThrow(AddressForbidden)
  })
})
