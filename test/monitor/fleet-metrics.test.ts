import { expect, onTestFinished, test } from 'vitest'
import { html, page, startWeb } from '../doors/egress/web.js'
import { eventually, send } from '../support/http.js'

test("the metrics count cache hits, closed hosts, and a profile's draws and refusals", async () => {
  const web = await startWeb({ docs: {}, wary: {} })
  onTestFinished(() => web.close())
  const { docs, wary } = web.sites
  docs.handle = (req, res) => html(res, page(req.url), { 'cache-control': 'max-age=600' })
  wary.handle = (_, res) => html(res, 'Just a moment', { 'cf-mitigated': 'challenge' }, 403)
  const metrics = async () => (await send(`${web.gateway.adminUrl}/metrics`)).text.split('\n')
  const shows = (line) => eventually(async () => (await metrics()).includes(line))
  expect(await metrics()).toContain('metegate_profile_draws_total{profile="web"} 0')

  const agent = await web.agent()
  for (const url of [docs.url, docs.url, docs.url, wary.url, wary.url]) await agent.get(`${url}/page`)
  await shows('metegate_hosts_closed{cause="challenge"} 1')
  expect(await metrics()).toEqual(
    expect.arrayContaining([
      'metegate_cache_requests_total{result="hit"} 2',
      'metegate_hosts_closed{cause="operator"} 0',
      'metegate_profile_draws_total{profile="web"} 4',
      'metegate_profile_refusals_total{profile="web"} 1',
    ]),
  )
  await web.gateway.succeed(`/v1/hosts/${wary.host}/clear`, { json: {} })
  await shows('metegate_hosts_closed{cause="challenge"} 0')
})
