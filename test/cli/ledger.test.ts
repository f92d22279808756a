import { expect, onTestFinished, test } from 'vitest'
import { startGateway } from '../support/gateway.js'
import { send, startOrigin } from '../support/http.js'

test("the ledger's lines name a changed user, and they and a run's statement say why a request was not sent", async () => {
  const proxy = await startOrigin((_, res) => res.writeHead(407).end())
  const gateway = await startGateway({
    upstream_proxy: proxy.url,
    egress: { hosts: { '127.0.0.1': { private: true } } },
    profiles: { job: { allow: { web: { urls: [`${proxy.url}/`] } } } },
  })
  onTestFinished(async () => {
    await gateway.close()
    proxy.close()
  })
  const { id, token } = await gateway.issue('job')
  await send(`${gateway.url}/v1/fetch`, { token, json: { url: `${proxy.url}/page` } })
  await gateway.cli(['user', 'add', 'lead', '--role', 'approver'])
  const { stdout } = await gateway.cli(['ledger'])
  expect(stdout).toMatch(/refuse .* upstream_failed ".*the upstream proxy wants credentials/)
  expect(stdout).toMatch(/user +add lead by operator/)
  const { advice } = await gateway.succeed(`/v1/grants/${id}/finish`, { json: {} })
  expect(advice).toEqual([expect.stringContaining('the upstream proxy wants credentials')])
})
