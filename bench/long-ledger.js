// A gateway with a long history behind it.

import { rmSync } from 'node:fs'
import { CurrentConfig } from '#metegate/config/current'
import { loadConfig } from '#metegate/config/load'
import { openGate } from '#metegate/gate/open'
import { readPath } from '#metegate/grants/scope/path'
import { originOf } from '#metegate/grants/scope/pattern'
import { openLog } from '#metegate/monitor/log'
import { Monitor } from '#metegate/monitor/monitor'
import { Redactor } from '#metegate/redaction/redactor'
import { stubForwarder } from '../test/support/forwarder.js'
import { accepted } from '../test/support/narrow.js'

const WEEK_MS = 7 * 86_400_000
const AT_ONCE = 250
const WORKING_GRANTS = 25
const AGENTS = 40
const HOSTS = 50
/** One request in eleven is a model call, so each tree of grants has a daily sum with all of these models. */
const MODELS = ['lab/large', 'lab/medium', 'lab/small', 'lab/vision', 'lab/embedding']
const MODEL_OUTCOME = {
  used: { usd: '0.031275', tokens: 3000 },
  tokens: { input: 500, cache_read: 1500, output: 1000 },
}

/** Gives a running gateway whose profile `job` reaches the API `shop`, and the grants in its ledger, the oldest first. */
export async function startWithLedger(bench, entries, grantCount) {
  const origin = await bench.origin()
  const gateway = await bench.gateway({
    approval_wait: '0s',
    apis: { shop: { url: origin.url } },
    models: { lab: { protocol: 'openai', url: origin.url, key: 'a-made-up-key' } },
    sites: { docs: { listen: '127.0.0.1:0', origin: origin.url, mode: 'observe' } },
    profiles: {
      payer: { allow: { pay: { class: 'write', apis: ['shop/pay'], approve: { quorum: 1 } } } },
      job: {
        ttl: '30d',
        limits: { calls: 1e9 },
        allow: {
          shop: { apis: ['shop'] },
          web: { urls: ['https://*.example.org/'] },
          think: { models: ['lab/*'], spend: { usd: 1e4 } },
        },
      },
    },
  })
  await gateway.stop()
  // A store's time never runs backwards, so only a new store can be given a past.
  rmSync(gateway.state, { recursive: true })
  const grants = await fill(gateway.file, entries, Math.max(grantCount, WORKING_GRANTS))
  await gateway.start()
  return { gateway, grants }
}

/** A week of work through the real gate and store, on a clock of its own. Only the sockets are left out. */
async function fill(file, entries, grantCount) {
  const config = new CurrentConfig(loadConfig(file))
  const rounds = Math.ceil(entries / 2 / AT_ONCE)
  let round = 0
  const clock = () => Date.now() - Math.round(WEEK_MS * (1 - round / rounds))
  const redactor = new Redactor()
  const services = await openGate(config, redactor, openLog(config, redactor), clock)
  const { gate, issuer, storage } = services
  const monitor = new Monitor(services)
  gate.observer = monitor

  const path = accepted(readPath('/items/12345'))
  /** @returns {import('#metegate/grants/operation').Operation} */
  const read = (door, address, host, target) => ({ door, class: 'read', method: 'GET', address, host, target })
  const web = (host) =>
    read(
      'egress',
      { kind: 'urls', origin: originOf(new URL(`https://${host}`)), path },
      host,
      `https://${host}${path.raw}`,
    )
  const shop = read('tools', { kind: 'apis', api: 'shop', path }, 'shop.internal', `shop${path.raw}`)
  const think = (name) => ({
    ...read('models', { kind: 'models', name }, 'lab.internal', name),
    method: 'POST',
    reservation: { usd: '0.25', tokens: 12_000 },
  })
  const operations = [
    ...Array.from({ length: HOSTS }, (_, index) => [shop, web(`h${index}.example.org`)]).flat(),
    ...[...MODELS, ...MODELS].map(think),
  ]
  const stray = web('elsewhere.example.com')
  const forwarder = stubForwarder(async () => ({ sent: 'yes', status: 200 }))
  const modelForwarders = new Map(
    MODELS.map((model) => [model, stubForwarder(async () => ({ sent: 'yes', status: 200, model, ...MODEL_OUTCOME }))]),
  )
  const pass = (caller, operation) => gate.pass(caller, operation, modelForwarders.get(operation.target) ?? forwarder)

  const identify = async (issued) => accepted(await gate.identify(accepted(issued).token))
  const callers = []
  let last
  for (let sent = 0; round < rounds; round++) {
    while (callers.length < Math.max(WORKING_GRANTS, (grantCount * (round + 1)) / rounds)) {
      const holder = { agent: `agent-${(callers.length / 5) % AGENTS}`, task: `task-${callers.length}` }
      const root = await identify(await issuer.issue({ profile: 'job', by: 'bench', ...holder }))
      const children = await Promise.all(Array.from({ length: 4 }, () => issuer.delegate(root.grant, {}, {})))
      callers.push(root, ...(await Promise.all(children.map(identify))))
    }
    const working = callers.slice(-WORKING_GRANTS)
    const passing = Array.from({ length: AT_ONCE }, (_, index) =>
      pass(working[(index + round) % WORKING_GRANTS], operations[sent++ % operations.length]),
    )
    // One round is judged while the one before is being written.
    const next = Promise.all([...passing, pass(working[round % WORKING_GRANTS], stray)])
    await last
    last = next
    if (round % 10 === 0) await monitor.trafficStats.save()
  }
  await last
  await gate.close(0)
  await monitor.close()
  await storage.close()
  return callers.map(({ grant }) => grant)
}
