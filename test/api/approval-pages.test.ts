import { afterAll, beforeAll, expect, test } from 'vitest'
import { Admin } from '#metegate/client/admin'
import { startGateway } from '../support/gateway.js'
import { startOrigin } from '../support/http.js'

let gateway
let origin

beforeAll(async () => {
  origin = await startOrigin()
  gateway = await startGateway({
    approval_wait: '0s',
    apis: { shop: { url: origin.url, irreversible: ['POST /pay'] } },
    profiles: { job: { allow: { pay: { class: 'irreversible', apis: ['shop'] } } } },
  })
})

afterAll(async () => {
  await gateway?.close()
  origin.close()
})

async function ask(count, text = '', more = {}) {
  const { id, token } = await gateway.issue('job', more)
  const asking = Array.from({ length: count }, (_, index) =>
    gateway.send('/api/shop/pay', { token, json: { index, text } }),
  )
  return { id, approvals: (await Promise.all(asking)).map(({ json }) => json.approval) }
}

const nextOf = ({ headers }) => /^<(.*)>; rel="next"$/.exec(headers.link)?.[1]

test('pending approvals come as plain lists of 100, and deciding between pages skips none', async () => {
  const grants = await Promise.all([ask(55), ask(55)])
  const first = await gateway.admin('/v1/approvals')
  expect(first.json).toHaveLength(100)
  const all = await new Admin({ url: gateway.adminUrl, token: gateway.operatorToken }).approvals()
  expect(all.map(({ id }) => id).sort()).toEqual(grants.flatMap(({ approvals }) => approvals).sort())

  await gateway.succeed(`/v1/approvals/${first.json.at(-1).id}/deny`, { json: {} })
  const second = await gateway.admin(nextOf(first))
  expect([...first.json, ...second.json].map(({ id }) => id)).toEqual(all.map(({ id }) => id))
  expect(nextOf(second)).toBeUndefined()
  expect((await gateway.admin('/v1/approvals?after=a_nonsense')).code).toBe('not_found')
  for (const { id } of grants) await gateway.revoke(id)
  expect(await gateway.succeed('/v1/approvals/count')).toEqual({ pending: 0, awaiting_you: 0 })
})

test('a page of long arguments ends early, and says where to go on', async () => {
  const { id } = await ask(4, 'word '.repeat(160_000))
  const first = await gateway.admin('/v1/approvals')
  expect([first.json.length, (await gateway.succeed(nextOf(first))).length]).toEqual([3, 1])
  await gateway.revoke(id)
})

test("an approval stays listed past its grant's first end, once the grant has been extended", async () => {
  const { id, approvals } = await ask(1, '', { ttl: '2s' })
  const { expires_at } = await gateway.budget(id)
  await gateway.succeed(`/v1/grants/${id}/raise`, { json: { extend: '1h' } })
  await expect.poll(() => Date.now(), { timeout: 5000 }).toBeGreaterThan(Date.parse(expires_at) + 100)
  expect((await gateway.succeed('/v1/approvals')).map((approval) => approval.id)).toEqual(approvals)
})
