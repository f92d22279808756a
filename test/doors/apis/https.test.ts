import { Agent } from 'metegate/client'
import { afterAll, beforeAll, describe, expect, test } from 'vitest'
import { run } from '../../support/gateway.js'
import { findProgram, lacks } from '../../support/programs.js'
import { startWeb } from '../egress/web.js'

const KEY = 'the-real-key'
let web

beforeAll(async () => {
  const config = (sites) => ({
    apis: Object.fromEntries(
      Object.entries<Untyped>(sites).map(([name, { url }]) => [name, { url, headers: { 'x-api-key': KEY } }]),
    ),
    profiles: { job: { allow: { all: { apis: ['*'] } } } },
  })
  web = await startWeb({ shop: { tls: true, unnamed: true }, forged: { tls: 'untrusted', unnamed: true } }, { config })
  web.sites.shop.handle = (req, res) => res.end(`${req.headers['x-api-key'] === KEY} ${req.headers['x-api-key']}`)
})

afterAll(() => web.close())

describe.skipIf(lacks(findProgram('curl'), 'curl'))('curl', () => {
  test('reaches an https API at its own URL through the proxy', async () => {
    const { proxyUrl } = await web.agent('job')
    const options = ['-sS', '--noproxy', '', '--proxy', proxyUrl, '--cacert', web.ca]
    expect((await run('curl', [...options, `${web.sites.shop.url}/x`])).stdout).toBe('true [redacted]**')
  })
})

test('the SDK reaches it with no CA to trust', async () => {
  const { token } = await web.agent('job')
  const agent = new Agent({ url: web.gateway.url, token, onExhausted: () => ({ action: 'stop' }) })
  expect(await (await agent.fetch(`${web.sites.shop.url}/x`)).text()).toBe('true [redacted]**')
})

test('a server whose certificate is not trusted is not sent the credential', async () => {
  const { token } = await web.agent('job')
  const reply = await web.gateway.send('/api/forged/x', { token })
  expect(reply).toMatchObject({ status: 502, code: 'upstream_failed' })
  expect(web.sites.forged.requests).toEqual([])
})
