// What delegation costs a draw, and how long it takes to revoke a tree.
import { freePort } from '../test/support/http.js'
import { median, randomTokens } from './harness.js'

const CHILDREN = 10_000

export default async function authority(bench) {
  const origin = await bench.origin()
  const limits = { calls: 1e9, in_flight: 1000 }
  const gateway = await bench.gateway({
    apis: { shop: { url: origin.url, headers: { 'x-api-key': 'the-real-key' } } },
    profiles: { job: { limits, allow: { all: { apis: ['shop'], calls: 1e9 } } } },
  })
  const delegate = async ({ token }) => (await gateway.send('/v1/grant/delegate', { token, json: {} })).json
  const growTree = async () => {
    const root = await gateway.issue('job')
    const children = []
    while (children.length < CHILDREN)
      children.push(...(await Promise.all(Array.from({ length: 50 }, () => delegate(root)))))
    return { root, children }
  }
  const url = `${gateway.url}/api/shop/items`
  const as = (name, { token }) => ({ name, gateway, url, headers: { authorization: `Bearer ${token}` } })

  const plain = await gateway.issue('job')
  let deep = await gateway.issue('job')
  for (let depth = 0; depth < 8; depth++) deep = await delegate(deep)
  const trees = [await growTree(), await growTree(), await growTree()]
  const tokens = bench.file('tokens', trees[0].children.map(({ token }) => token).join('\n'))

  const relay = async (name, file) => {
    const port = await freePort()
    const pid = await bench.start([process.execPath, `${import.meta.dirname}/peers/${file}`, port, origin.url], port)
    return { name, pid, url: `http://127.0.0.1:${port}/items` }
  }
  await bench.compare('Tools door, HTTP API, 1 KiB', [
    as('a root grant', plain),
    as('a grant at depth 8', deep),
    { name: `${CHILDREN} children, at random`, gateway, url, lua: randomTokens(tokens) },
    await relay('bare relay on our connection layer', 'layer-relay.js'),
    await relay('bare node:http and undici relay', 'bare-relay.js'),
  ])

  const times = []
  for (const { root } of trees) {
    const start = performance.now()
    await gateway.revoke(root.id)
    times.push(performance.now() - start)
  }
  console.log(`\nRevoking a tree of ${CHILDREN} children: ${median(times).toFixed(1)} ms.`)
}
