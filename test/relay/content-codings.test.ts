import { buffer } from 'node:stream/consumers'
import { brotliCompressSync, deflateSync, gzipSync } from 'node:zlib'
import { afterAll, beforeAll, expect, test } from 'vitest'
import { startGateway } from '../support/gateway.js'
import { startOrigin } from '../support/http.js'

const KEY = 'made-up-key-0001'
let gateway
let origin
let token

beforeAll(async () => {
  // The API answers with the bytes that it got, or with its key under the label that the query names.
  origin = await startOrigin(async (req, res) => {
    const label = new URL(req.url, origin.url).searchParams.get('label')
    if (label === null) return res.end(await buffer(req))
    res.setHeader('content-encoding', label).end(/gzip/i.test(label) ? gzipSync(`key ${KEY}`) : `key ${KEY}`)
  })
  const allow = { read: { apis: ['shop'] }, order: { class: 'write', apis: ['shop'], when: 'args.total < 10' } }
  const shop = { url: origin.url, headers: { authorization: `Bearer ${KEY}` } }
  gateway = await startGateway({ apis: { shop }, profiles: { job: { allow } } })
  token = (await gateway.issue('job')).token
})

afterAll(() => Promise.all([gateway.close(), origin.close()]))

function post(coding, body) {
  const headers = { 'content-type': 'application/json', 'content-encoding': coding }
  return gateway.send('/api/shop/orders', { token, method: 'POST', headers, body })
}

test.each(['UTF-8', 'utf8', 'ISO-8859-1', 'binary', 'none', 'identity, identity', 'UTF-8, GZIP'])(
  'a reply whose Content-Encoding is "%s" is read and redacted',
  async (label) => {
    const { status, text } = await gateway.send(`/api/shop/?label=${encodeURIComponent(label)}`, { token })
    expect([status, text]).toEqual([200, expect.stringMatching(/^key \[redacted\]\**$/)])
  },
)

test.each([
  ['gzip', gzipSync],
  ['X-GZIP', gzipSync],
  ['deflate', deflateSync],
  ['br', brotliCompressSync],
  ['UTF-8', (text) => Buffer.from(text)],
])('a rule reads JSON in %s, and the API gets the bytes that were sent', async (coding, encode) => {
  for (const padding of ['', ' '.repeat(200_000)]) {
    const body = encode(`{"total":5}${padding}`)
    expect((await post(coding, body)).bytes.equals(body)).toBe(true)
  }
  const { code, json } = await post(coding, encode('{"total":50}'))
  expect([code, json.detail.includes('could not be read')]).toEqual(['out_of_scope', false])
})

test('the refusal of a body that cannot be read blames the body', async () => {
  const bomb = gzipSync(`{"total":5}${' '.repeat(32 * 2 ** 20)}`)
  for (const reply of [await post('zstd', 'x'), await post('gzip', 'x'), await post('gzip', bomb)]) {
    expect(reply.json.detail).toContain('Its body could not be read')
  }
})

test('a method override cannot hide in compressed JSON', async () => {
  expect((await post('gzip', gzipSync('{"total":5,"_method":"DELETE"}'))).code).toBe('ambiguous_request')
})
