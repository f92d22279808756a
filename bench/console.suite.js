// The console on a long ledger: 10 million entries and 10,000 grants. With --seconds below 5 it is a hundredth of that.
import { Agent } from 'node:http'
import { setTimeout } from 'node:timers/promises'
import { CurrentConfig } from '#metegate/config/current'
import { loadConfig } from '#metegate/config/load'
import { openGate } from '#metegate/gate/open'
import { readPath } from '#metegate/grants/path'
import { originOf } from '#metegate/grants/pattern'
import { Redactor } from '#metegate/ledger/redactor'
import { openLog } from '#metegate/monitor/log'
import { Monitor } from '#metegate/monitor/monitor'
import { launch, signedIn } from '../test/console/browser.js'
import { median } from './harness.js'

const TARGET_MS = 300
const WEEK_MS = 7 * 86_400_000
const AT_ONCE = 250
const WORKING_GRANTS = 25
const AGENTS = 40
const HOSTS = 50

export default async function consoleSuite(bench) {
  const scale = bench.seconds < 5 ? 0.01 : 1
  const origin = await bench.origin()
  const gateway = await bench.gateway({
    apis: { shop: { url: origin.url } },
    sites: { docs: { listen: '127.0.0.1:0', origin: origin.url } },
    profiles: {
      job: {
        ttl: '30d',
        limits: { calls: 1e12 },
        allow: { shop: { apis: ['shop'] }, web: { urls: ['https://*.example.org/'] } },
      },
    },
  })
  await gateway.stop()
  const started = performance.now()
  const grants = await fill(gateway.file, 10_000_000 * scale, 10_000 * scale)
  await gateway.start()
  const { cursor } = await gateway.succeed('/v1/ledger?cursor=end')
  const took = ((performance.now() - started) / 1000).toFixed(0)
  console.log(`\n### Console, on ${cursor.split('.')[1]} entries and ${grants.length} grants (written in ${took} s)\n`)

  const { token } = await gateway.issue('job')
  const agent = new Agent({ keepAlive: true })
  bench.cleanups.push(() => agent.destroy())
  const request = () => gateway.send('/api/shop/items', { token, agent })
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
  for (const path of [`grants?search=${old.task}`, 'grants?status=revoked', 'activity/rise?range=7d']) {
    await row(`GET /v1/${path}`, () => gateway.succeed(`/v1/${path}`).then(() => ''))
  }

  const browser = await launch()
  bench.cleanups.push(() => browser.close())
  const page = await signedIn(browser, gateway)
  const pages = ['approvals', 'overview', 'overview?range=7d', 'grants', `grants/${old.id}`, 'hosts', 'sites', 'ledger']
  for (const path of [...pages, `statement/${grants[1].id}`]) {
    await row(`page in Chromium: ${path.replace(/g_\w+/, 'ID')}`, () => page.evaluate(navigate, path))
  }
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

/** A week of work through the real gate and store, on a clock of its own. Only the sockets are left out. */
async function fill(file, entries, grantCount) {
  const config = new CurrentConfig(loadConfig(file))
  const rounds = Math.ceil(entries / 2 / AT_ONCE)
  let round = 0
  const clock = () => Date.now() - Math.round(WEEK_MS * (1 - round / rounds))
  const redactor = new Redactor()
  const { gate, storage } = await openGate(config, redactor, openLog(config, redactor), clock)
  const monitor = new Monitor(gate, storage)

  const path = readPath('/items/12345')
  const read = (door, address, host, target) => ({ door, class: 'read', method: 'GET', address, host, target })
  const web = (host) =>
    read(
      'egress',
      { kind: 'urls', origin: originOf(new URL(`https://${host}`)), path },
      host,
      `https://${host}${path.raw}`,
    )
  const shop = read('tools', { kind: 'apis', api: 'shop', path }, 'shop.internal', `shop${path.raw}`)
  const operations = Array.from({ length: HOSTS }, (_, index) => [shop, web(`h${index}.example.org`)]).flat()
  const stray = web('elsewhere.example.com')
  const passage = { gone: false, cut() {}, forward: async () => ({ sent: 'yes', status: 200 }) }

  const callers = []
  for (let sent = 0; round < rounds; round++) {
    while (callers.length < Math.min(grantCount, WORKING_GRANTS + (grantCount * (round + 1)) / rounds)) {
      const holder = { agent: `agent-${(callers.length / 5) % AGENTS}`, task: `task-${callers.length}` }
      const root = await gate.identify((await gate.issuing.issue({ profile: 'job', by: 'bench', ...holder })).token)
      const children = await Promise.all(Array.from({ length: 4 }, () => gate.issuing.delegate(root.grant, {}, {})))
      callers.push(root, ...(await Promise.all(children.map(({ token }) => gate.identify(token)))))
    }
    const working = callers.slice(-WORKING_GRANTS)
    const passing = Array.from({ length: AT_ONCE }, (_, index) =>
      gate.pass(working[(index + round) % WORKING_GRANTS], operations[sent++ % operations.length], passage),
    )
    await Promise.all([...passing, gate.pass(working[round % WORKING_GRANTS], stray, passage)])
    if (round % 10 === 0) await monitor.tally.save()
  }
  await gate.close(0)
  await monitor.close()
  await storage.close()
  return callers.map(({ grant }) => grant)
}
