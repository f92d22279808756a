// Whether a request costs more when there are many grants, or many allowances in one.
import { LIMITS, shopAt } from './doors.js'
import { cycle, figure, randomTokens, repeat } from './harness.js'

export default async function grants(bench) {
  const origin = await bench.origin()
  const start = (allow) => bench.gateway({ apis: shopAt(origin), profiles: { job: { limits: LIMITS, allow } } })

  const crowds = []
  for (const count of [1, bench.sized(1000), bench.sized(100_000)]) {
    const gateway = await start({ all: { apis: ['shop'], calls: 1e9 } })
    const tokens = []
    await repeat(count, 64, async (index) => {
      const json = { profile: 'job', agent: `agent-${index % 100}`, task: `task-${index}` }
      tokens.push((await gateway.succeed('/v1/grants', { json, agent: bench.agent })).token)
    })
    const lua = randomTokens(bench.file(`${count}.tokens`, tokens.join('\n')))
    crowds.push({ name: figure(count), gateway, url: `${gateway.url}/api/shop/items`, lua })
  }
  await bench.compare('Live grants, each request under one at random', crowds)

  const profiles = []
  for (const [name, count, target] of [
    ['5, each in turn', 5, '%d'],
    ['500, always the last', 500, '499/%d'],
    ['500, each in turn', 500, '%d'],
  ]) {
    const allowance = (_, index) => [`part_${index}`, { apis: [`shop/parts/${index}`], calls: 1e9 }]
    const gateway = await start(Object.fromEntries(Array.from({ length: Number(count) }, allowance)))
    const headers = { authorization: `Bearer ${(await gateway.issue('job')).token}` }
    profiles.push({ name, gateway, url: gateway.url, headers, lua: cycle(`/api/shop/parts/${target}`, count) })
  }
  await bench.compare('Allowances in a profile', profiles)
}
