// A gateway with all three doors in use, and origins on loopback behind them.
import { html, page } from '../doors/egress/web.js'
import { startSites } from '../doors/site/support.js'
import { send, startOrigin } from '../support/http.js'

const PROFILES = {
  support: {
    ttl: '8h',
    limits: { calls: 5000, writes: 50, in_flight: 8 },
    pool: { per: '1d', spend: { usd: 1000 } },
    allow: {
      lookup: { apis: ['billing/v1/orders'], calls: 4000, rate: '6000/min' },
      desk: { tools: ['desk.*'], calls: 100 },
      glance: { apis: ['billing/v1/notes'], calls: 1 },
      credit: { class: 'write', apis: ['billing/v1/credits'], cost: { usd: 'args.amount' }, spend: { usd: 100 } },
      refund: {
        class: 'irreversible',
        apis: ['billing/v1/refunds'],
        when: 'args.amount <= 100',
        cost: { usd: 'args.amount' },
        spend: { usd: 200 },
      },
      payout: { class: 'irreversible', apis: ['billing/v1/payouts'], approve: { quorum: 2, from: 'finance' } },
    },
  },
  reader: { ttl: '1h', limits: { calls: 3000, in_flight: 4 }, allow: { docs: { paths: ['/docs/'] } } },
}

const RESEARCH = { ttl: '2h', limits: { calls: 20_000, bytes: '200MB' } }

/** Leaves /stream open, drops the connection of /lost, and answers "ok" to the rest. */
function answer(req, res) {
  if (req.url.endsWith('/stream')) res.write('open')
  else if (req.url.endsWith('/lost')) req.resume().on('end', () => res.destroy())
  else req.resume().on('end', () => res.end('ok'))
}

function browse(req, res) {
  if (req.url === '/robots.txt') res.end('User-agent: *\nDisallow: /private')
  else if (req.url === '/challenge') html(res, 'Just a moment', { 'cf-mitigated': 'challenge' }, 403)
  else if (req.url === '/members') res.writeHead(403).end()
  else if (req.url === '/busy') res.writeHead(429, { 'retry-after': '600' }).end()
  else html(res, page(req.url))
}

/** On PostgreSQL there are two nodes. Agents call the API through the second, and all else goes to the first. */
export async function startScene(config = {}, options = {}) {
  const [origin, web, wary] = await Promise.all([startOrigin(answer), startOrigin(browse), startOrigin(browse)])
  const site = { origin: origin.url, offers: [{ profile: 'reader', issuer: 'lab' }] }
  const host = { private: true, interval: '0s' }
  const mocks = [`${web.url}/`, `${wary.url}/`]
  const whole = {
    apis: { billing: { url: origin.url, irreversible: ['POST /v1/refunds', 'POST /v1/payouts'] } },
    egress: { contact: 'https://example.com/bot', hosts: { [web.host]: host, [wary.host]: host } },
    sites: { docs: site, blog: { ...site, url: 'https://blog.example.com', mode: 'observe' } },
    ...config,
    profiles: { ...PROFILES, research: { ...RESEARCH, allow: { web: { urls: mocks } } }, ...config.profiles },
  }
  const gateway = await startSites(whole, options)
  const nodes = [gateway]
  if (options.store === 'postgres') nodes.push(await startSites(whole, { join: gateway }))
  return {
    gateway,
    nodes,
    origin,
    web,
    wary,
    call: ({ token }, path, more) => nodes.at(-1).send(`/api/billing/v1/${path}`, { token, ...more }),
    fetch: ({ token }, url, headers) =>
      send(gateway.url, { path: url, headers: { 'proxy-authorization': `Bearer ${token}`, ...headers } }),
    delegate: async ({ token }, json) => (await gateway.send('/v1/grant/delegate', { token, json })).json,
    user: (name, roles, groups) => gateway.succeed('/v1/users', { json: { name, roles, groups } }),
    async close() {
      for (const server of [origin, web, wary]) server.close()
      await Promise.all(nodes.map((node) => node.close()))
    },
  }
}

/** Gives every page something to show. Calls that wait for approval are left waiting. */
export async function populate(scene) {
  const { gateway, call, fetch, delegate, web, wary } = scene
  const support = await gateway.issue('support', {
    agent: 'support-bot',
    task: 'ticket-4821',
    purpose: 'Settle a complaint about a double charge',
  })
  const helper = await delegate(support, { agent: 'order-lookup', task: 'ticket-4821/orders', limits: { calls: 900 } })
  await delegate(helper, { agent: 'summariser', limits: { calls: 20 } })
  const crawler = await gateway.issue('research', { agent: 'market-research', task: 'pricing-survey' })
  for (const grant of [support, helper, helper]) await call(grant, 'orders/1042')
  await call(support, 'credits', { json: { order: 1042, amount: '12.50' } })
  await call(support, 'customers/7')
  await call(support, 'notes/1')
  await gateway.succeed(`/v1/grants/${support.id}/renew`, { json: { allowance: 'glance', reason: 'One more look' } })
  for (const url of [`${web.url}/a`, `${web.url}/private`, `${wary.url}/a`, `${wary.url}/challenge`])
    await fetch(crawler, url)

  const contract = await gateway.site('docs').contract({ sub: 'team-a/indexer', job_id: 'nightly-index' })
  await gateway.site('docs').send('/docs/start', { token: contract.token })
  await gateway.site('blog').send('/2027/hello')
  const rogue = await gateway.site('docs').contract({ sub: 'team-a/scraper', job_id: 'scrape-all' })
  await gateway.succeed('/v1/grants/revoke', { json: { id: rogue.id, reason: 'Ignored its purpose' } })

  const refund = { order: 1042, amount: '64.90', note: 'Charged twice on 28 December', card: { last4: '4242' } }
  call(support, 'refunds', { json: refund }).catch(() => undefined)
  call(support, 'payouts', { json: { account: 'DE89 3704 0044 0532 0130 00', lines: [1, 2] } }).catch(() => undefined)
  return { support, helper, crawler, contract }
}
