// What passes between an agent and an origin, and what must not.
import { expect, test } from 'vitest'
import { startOneHost } from './one-host.ts'
import { nextRequest } from './web.js'

const CHALLENGE = '<!doctype html><title>Just a moment...</title><script>window._cf_chl_opt = {}</script>'

test("the grant's token reaches no origin, wherever a client repeats it", async () => {
  const { web, site, agent } = await startOneHost()
  const headers = { authorization: `Bearer ${agent.token}`, 'x-api-key': agent.token, 'x-other-key': 'theirs' }
  expect((await agent.get(`${site.url}/`, { headers })).status).toBe(200)
  await agent.get(`${site.url}/basic`, { headers: { authorization: `Basic ${btoa(`x:${agent.token}`)}` } })
  expect(site.pages[1].headers.authorization).toBeUndefined()
  expect((await agent.get(`${site.url}/?key=${agent.token}`)).code).toBe('invalid_request')
  expect(JSON.stringify(await web.gateway.ledger({ grant: agent.id }))).not.toContain(agent.token)
  expect(JSON.stringify(site.requests)).not.toContain(agent.token)
  expect(site.pages[0].headers['x-other-key']).toBe('theirs')
})

test('a challenge of stated length that comes slowly never looks like a whole page', async () => {
  const { site, agent } = await startOneHost()
  const asked = nextRequest(site)
  const opening = agent.open(`${site.url}/`)
  const res = await asked
  res.writeHead(200, { 'content-type': 'text/html', 'content-length': CHALLENGE.length }).write(CHALLENGE.slice(0, 20))
  const reply = await opening
  res.end(CHALLENGE.slice(20))
  await expect(reply.toArray()).rejects.toThrow('aborted')
})

test('interim replies are passed over, even a 100 that nobody asked for', async () => {
  const { site, agent } = await startOneHost()
  site.handle = (req, res) => {
    if (req.url === '/hints') res.writeEarlyHints({ link: '</a.css>; rel=preload' })
    else res.writeContinue()
    res.end('page')
  }
  expect((await agent.get(`${site.url}/hints`)).text).toBe('page')
  expect(await agent.get(`${site.url}/continue`)).toMatchObject({ status: 200, text: 'page' })
})
