// The console on a long ledger: 10 million entries and 10,000 grants.
import { setTimeout } from 'node:timers/promises'
import { launch, signedIn } from '../test/console/browser.js'
import { median } from './harness.js'
import { startWithLedger } from './long-ledger.js'

const TARGET_MS = 300

export default async function consoleSuite(bench) {
  const started = performance.now()
  const { gateway, grants } = await startWithLedger(bench, bench.sized(10_000_000), bench.sized(10_000))
  const { cursor } = await gateway.succeed('/v1/ledger?cursor=end')
  const took = ((performance.now() - started) / 1000).toFixed(0)
  console.log(`\n### Console, on ${cursor.split('.')[1]} entries and ${grants.length} grants (written in ${took} s)\n`)

  const { token } = await gateway.issue('job')
  const request = () => gateway.send('/api/shop/items', { token, agent: bench.agent })
  for (let warming = 0; warming < 200; warming++) await request()
  const row = (name, work) => measure(name, work, request, bench.rounds)
  console.log(
    '| | median ms | slowest ms | slowest request of an agent meanwhile, ms | |\n| --- | ---: | ---: | ---: | --- |',
  )
  await row('(a pause of 300 ms, for comparison)', () => setTimeout(TARGET_MS - 1, ''))

  const old = grants[0]
  const filters = {
    none: '',
    'the oldest grant': `grant=${old.id}`,
    'the oldest tree': `root=${old.id}`,
    agent: `agent=${old.agent}`,
    'an old task': `task=${old.task}`,
    host: 'host=h7.example.org',
    code: 'code=out_of_scope',
    'an hour, five days ago': 'since=121h&until=120h',
    'agent, host and time': `agent=${old.agent}&host=h7.example.org&until=3d`,
    'a name that is nowhere': 'agent=nobody',
    'two common values that never meet': 'door=tools&host=h7.example.org',
  }
  for (const [name, filter] of Object.entries(filters)) {
    await row(`ledger query: ${name}`, async () => {
      const page = await gateway.succeed(`/v1/ledger?direction=backward&limit=100&within=150ms&${filter}`)
      return `${page.entries.length} entries${page.reached ? ', and a cursor to go on searching' : ''}`
    })
  }
  const [child, newest] = [grants[1], grants.at(-1)]
  const statements = [old, child, newest].map(({ id }) => `grants/${id}/statement?within=100ms&limit=250`)
  const summary = 'ledger/summary?host=h7.example.org&direction=backward&limit=5000&within=75ms'
  const others = [...statements, `grants/${old.id}/shortages`, summary, 'ledger?grant=none&within=150ms']
  for (const path of others) {
    await row(`GET /v1/${path.replace(/g_\w+/, 'ID')}`, () => gateway.succeed(`/v1/${path}`).then(() => ''))
  }
  for (const path of [`grants?search=${old.task}`, 'grants?status=revoked', 'activity/rise?range=7d']) {
    await row(`GET /v1/${path}`, () => gateway.succeed(`/v1/${path}`).then(() => ''))
  }
  for (const by of ['agent', 'task', 'day,profile,agent,task,model']) {
    await row(`GET /v1/spend?by=${by}`, async () => {
      const { rows, total } = await gateway.succeed(`/v1/spend?by=${by}`)
      if (total.calls === 0) throw new Error('the store has no spend to report')
      return `${rows.length} rows, of ${total.calls} calls`
    })
  }

  const browser = await launch()
  bench.cleanups.push(() => browser.close())
  const page = await signedIn(browser, gateway)
  const approval = await askForApprovals(gateway, bench.sized(3000))
  // A host that is in the ledger alone has no page, so this one is given a state.
  await gateway.succeed('/v1/hosts/h7.example.org/block', { json: {} })
  const pages = [
    ...['approvals', `approvals/${approval}`, 'overview', 'overview?range=7d', 'grants', `grants/${old.id}`],
    ...[`statement/${old.id}`, `statement/${child.id}`, 'hosts', 'hosts/h7.example.org', 'sites', 'ledger'],
    'spend',
  ]
  for (const path of pages) {
    await row(`page in Chromium: ${path.replace(/\b[ag]_\w+/, 'ID')}`, () => page.evaluate(navigate, path))
  }
}

/** Leaves `count` calls waiting for approval, in jobs of 50, and gives the id of one more that was approved and made. */
async function askForApprovals(gateway, count) {
  const pay = (token, order) => gateway.send('/api/shop/pay', { token, json: { order } })
  for (let asked = 0; asked < count; asked += 50) {
    const { token } = await gateway.issue('payer')
    await Promise.all(Array.from({ length: 50 }, (_, order) => pay(token, order)))
  }
  const { token } = await gateway.issue('payer')
  const { approval } = (await pay(token, 0)).json
  await gateway.succeed(`/v1/approvals/${approval}/approve`, { json: {} })
  await pay(token, 0)
  return approval
}

/** Runs in the browser: follows a link from a blank page, and resolves once all of the new one is loaded and painted. */
async function navigate(path) {
  const frame = () => new Promise(requestAnimationFrame)
  for (const to of ['blank', path]) {
    history.pushState(null, '', `/console/${to}`)
    dispatchEvent(new PopStateEvent('popstate'))
    do await frame()
    while (document.querySelector('.loading') !== null)
  }
  return ''
}

async function measure(name, work, request, rounds) {
  let [working, stallMs, note] = [true, 0, '']
  const probing = (async () => {
    while (working) {
      const start = performance.now()
      if ((await request()).status !== 200) throw new Error(`an agent was refused during "${name}"`)
      stallMs = Math.max(stallMs, performance.now() - start)
      await setTimeout(5)
    }
  })()
  const times = []
  while (times.length < rounds) {
    const start = performance.now()
    note = await work()
    times.push(performance.now() - start)
  }
  working = false
  await probing
  const figures = [median(times), Math.max(...times), stallMs].map((ms) => ms.toFixed(0))
  const late = median(times) > TARGET_MS && !name.startsWith('(') ? ` OVER ${TARGET_MS} ms` : ''
  console.log(`| ${name} | ${figures.join(' | ')} | ${note}${late} |`)
}
