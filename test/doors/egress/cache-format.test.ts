// The expected hashes and the shape of an entry are those of the released cache, which nodes of two releases may share.
import { readdirSync, readFileSync, rmSync } from 'node:fs'
import { join } from 'node:path'
import { expect, onTestFinished, test } from 'vitest'
import { openCache } from '#metegate/doors/egress/cache/cache'
import { varyValues } from '#metegate/doors/egress/cache/request'
import { scratchDir } from '../../support/gateway.js'
import { exchange, FRESH, PAGE, readRequest } from './cache-exchange.ts'

test('a request with repeated headers keeps its released key', () => {
  const headers = { accept: ['text/html', '*/*'], 'x-b': ['1', '2'], 'x-a': '3', 'user-agent': 'u' }
  const request = readRequest('GET', new URL(PAGE), headers)
  expect(request.key).toBe('9874fa8780e32c580ff79bd895832b9b')
  expect(varyValues(['x-b', 'x-a', 'x-none'], request)).toBe(
    'b8a333a1b958fec1f639e9d09cfb044dcc12b7c1bb7b0c748dbd01c338145595',
  )
  expect(readRequest('GET', new URL(PAGE), { cookie: ['a=1', 'b=2'] }).credential).toBe(
    'a3e91eb9a5014f58060357e00a9442243d21726ffb4b8d2639a10ee58e8bb5ac',
  )
})

test("an entry's headers are stored by name, and are read back line by line", async () => {
  const directory = scratchDir()
  onTestFinished(() => rmSync(directory, { recursive: true }))
  const open = () => openCache({ directory, onFault: (error) => expect.fail(String(error)) })
  const headers = { ...FRESH, link: ['<a>', '<b>'], date: new Date().toUTCString() }
  const writer = await open()
  await exchange(writer, { headers, body: 'page' })
  await writer.close()
  const [file] = readdirSync(directory).filter((name) => name.startsWith('entries-'))
  expect(JSON.parse(readFileSync(join(directory, file), 'utf8'))[0].headers).toEqual(headers)

  const reader = await open()
  const found = await reader.lookup(readRequest('GET', new URL(PAGE)))
  await reader.close()
  const served = found.hit ? found.answer.headers : []
  expect(served.slice(0, 6)).toEqual(['cache-control', 'max-age=60', 'link', '<a>', 'link', '<b>'])
})
