import fc from 'fast-check'
import { afterAll, beforeAll, describe, expect, test } from 'vitest'
import { BodyScan } from '#metegate/relay/method-override'
import { accepted } from '../support/narrow.js'
import { closed, startRig, textOf } from './setup.js'

const FORM = 'application/x-www-form-urlencoded'
const PARTS = 'multipart/form-data; boundary=edge'
const JSON_TYPE = 'application/json'
const part = (disposition, value) => `--edge\r\nContent-Disposition: form-data; ${disposition}\r\n\r\n${value}\r\n`
const parts = (...all) => `${all.join('')}--edge--\r\n`

describe('a scan finds the same methods wherever the body is cut', () => {
  test.each([
    [FORM, 'a=1&_method=delete', ['DELETE']],
    [FORM, '%5Fm%45thod=PUT&a=1;.method[]=patch', ['PUT', 'PATCH']],
    [FORM, `a=${'x'.repeat(600)}&${'+'.repeat(600)}_method=DELETE&b`, ['DELETE']],
    [FORM, `_method[${'x'.repeat(600)}]=DELETE`, ['DELETE']],
    [FORM, 'payment_method=card&method=x&note=_method%3Ddelete&_method=', []],
    ['', '_method=DELETE', ['DELETE']],
    [PARTS, parts(part('name="a"', 'x'.repeat(600)), part('name="_method"', 'delete')), ['DELETE']],
    [PARTS, parts(part('name=_method', 'PUT')).replaceAll('\r', ''), ['PUT']],
    [PARTS, parts(part("name*=utf-8''%5Fmethod", 'PUT'), part('\r\n name="\\_method"', 'PATCH')), ['PUT', 'PATCH']],
    [PARTS, parts(part('name*0="_me"; name*1="thod"', 'DELETE')), ['DELETE']],
    [PARTS, parts(part('name="_method"\r\nContent-Transfer-Encoding: base64', 'UFVU')), ['?']],
    [PARTS, parts(part('name="_method"\n\nDELETE', 'POST')), ['?']],
    [PARTS, parts(part(`x="${'x'.repeat(17_000)}"; name="_method"`, 'DELETE')), ['?']],
    [PARTS, part('name="_method"', 'DELETE'), ['?']],
    [PARTS, parts(part('name="page"; filename="_method"', '<input name="_method" value="delete">\r\n\r\nDELETE')), []],
    [JSON_TYPE, `{"a": "${'x'.repeat(600)}", "_method" : "delete"}`, ['DELETE']],
    [JSON_TYPE, '{"\\u005fmethod":"PUT"}', ['PUT']],
    [JSON_TYPE, `{"_method"${' '.repeat(600)}:"PUT"}`, ['?']],
    [JSON_TYPE, JSON.stringify({ code: '{"_method":"PUT"}', list: ['_method'], _method: { a: 1 } }), []],
  ])('case %#', (type, text, methods) => {
    const body = Buffer.from(text)
    const cutsOf = fc.array(fc.nat(body.length), { maxLength: 12 })
    const property = fc.property(cutsOf, (cuts) => {
      const scan = accepted(BodyScan.of(['content-type', type]))
      const ends = [...cuts.sort((a, b) => a - b), body.length]
      const found = ends.flatMap((end, index) =>
        scan.next(body.subarray(ends[index - 1] ?? 0, end), index === cuts.length),
      )
      expect([...new Set(found)]).toEqual(methods)
    })
    fc.assert(property, { seed: 1, numRuns: 150 })
  })
})

describe('through a gateway', () => {
  const padding = 'x'.repeat(200_000)
  const bodies = (method) => [
    [FORM, `a=${padding}&_method=${method}`],
    [PARTS, parts(part('name="file"; filename="a"', padding), part('name="_method"', method))],
    [JSON_TYPE, JSON.stringify({ amount: 1, padding, _method: method })],
  ]
  let rig

  beforeAll(async () => {
    rig = await startRig()
  })
  afterAll(() => rig.close())

  const post = async (profile, path, type, body, headers?) =>
    rig.send(await rig.gateway.issue(profile), path, {
      body,
      headers: { 'content-type': type, connection: 'keep-alive', ...headers },
    })

  test.each(bodies('DELETE'))('a long %s that asks for DELETE never reaches the origin whole', async (type, body) => {
    for (const length of [{ 'content-length': body.length }, {}]) {
      const { path, called } = rig.expectCall()
      const headers = { 'content-type': type, connection: 'keep-alive', ...length }
      const { request, response } = rig.upload(await rig.gateway.issue('any'), path, headers)
      request.write(body.slice(0, 1000))
      const { req } = await called
      request.end(body.slice(1000))
      await closed(req.resume())
      expect(req.complete).toBe(false)
      expect(JSON.parse(await textOf(await response))).toMatchObject({ code: 'ambiguous_request' })
    }
  })

  test.each(bodies('patch'))(
    'one of %s that asks for PATCH passes, unless the allowance is for POST',
    async (type, body) => {
      const path = rig.serve((req, res) =>
        textOf(req).then(
          (text) => res.end(String(text === body)),
          () => undefined,
        ),
      )
      expect((await post('any', path, type, body)).text).toBe('true')
      expect((await post('posting', path, type, body)).code).toBe('ambiguous_request')
    },
  )

  test('a body that a rule has read is guarded too', async () => {
    expect((await post('ruled', '/read', ...(bodies('DELETE')[2] as [string, string]))).code).toBe('ambiguous_request')
    expect(rig.origin.requests.filter(({ url }) => url === '/read')).toEqual([])
  })

  test('a short form is classed by the method that it asks for', async () => {
    for (const [type, body] of [
      [FORM, '_method=DELETE'],
      [PARTS, parts(part('name="_method"', 'DELETE'))],
    ]) {
      expect((await post('any', '/short', type, body)).json.detail).toContain('No irreversible allowance')
    }
  })

  test.each([
    [FORM, { 'content-encoding': 'gzip' }],
    [`${FORM}; charset=utf-16`, {}],
    ['multipart/form-data', {}],
    [`${PARTS}; boundary=other`, {}],
  ])('a form that cannot be checked is refused: %s %j', async (type, headers) => {
    expect((await post('any', '/unchecked', type, 'a=1', headers)).code).toBe('ambiguous_request')
  })

  test("a platform's own multipart encoding passes", async () => {
    const body = new FormData()
    body.set('file', new Blob([padding]), 'a.txt')
    const { token } = await rig.gateway.issue('posting')
    const reply = await fetch(rig.url('/file'), { method: 'POST', body, headers: { authorization: `Bearer ${token}` } })
    expect(await reply.text()).toBe('/file')
  })
})
