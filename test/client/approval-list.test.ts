import { Admin } from 'metegate/client'
import { expect, onTestFinished, test } from 'vitest'
import { startOrigin } from '../support/http.js'

test('the list of approvals ends, with each once, if a gateway gives all of them on every page', async () => {
  const all = [{ id: 'a_1' }, { id: 'a_2' }]
  let pages = 0
  const gateway = await startOrigin((_, res) => {
    res.writeHead(200, { 'content-type': 'application/json' }).end(JSON.stringify(++pages < 10 ? all : []))
  })
  onTestFinished(() => void gateway.close())
  expect(await new Admin({ url: gateway.url, token: 'made-up' }).approvals()).toEqual(all)
})
