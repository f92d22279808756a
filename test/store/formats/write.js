// node test/store/formats/write.js: keeps a small store of the current format, for every later version to open.
// Run it once, when a format is first released. What it wrote is never changed.
import assert from 'node:assert'
import { mkdirSync, readFileSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { gzipSync } from 'node:zlib'
import Database from 'better-sqlite3'
import { isPack } from '#metegate/store/ledger/pack'
import { STORE_FORMAT } from '#metegate/store/schema'
import { answer, startSites } from '../../doors/site/support.js'
import { eventually, open, send, startOrigin } from '../../support/http.js'
import { PRICES, startProvider } from '../../support/provider.js'

const origin = await startOrigin(answer)
const provider = await startProvider({ reply: { input: 1000, output: 100 } })
const config = {
  secret: 'the secret of a fixture, which guards nothing',
  approval_wait: '0s',
  apis: { shop: { url: `${origin.url}/shop` } },
  models: { lab: { protocol: 'openai', url: provider.url, prices: { big: { ...PRICES, context: 200_000 } } } },
  profiles: {
    job: {
      ttl: '3650d',
      pool: { per: '1d', spend: { usd: 100 } },
      allow: {
        look: { apis: ['shop'], calls: 600, rate: '1000/s', bytes: '1MB' },
        think: { models: ['*'], spend: { usd: 5 } },
        web: { urls: [origin.url] },
        refund: { class: 'irreversible', apis: ['shop'], cost: { usd: 'args.amount' }, spend: { usd: 50 } },
      },
    },
    reader: { allow: { docs: { paths: ['/'] } } },
  },
}
const gateway = await startSites({
  ...config,
  secret: 'the secret of a fixture, before it was rotated',
  next_secret: config.secret,
  egress: { hosts: { [origin.host]: { private: true } } },
  sites: { docs: { origin: origin.url, offers: [{ profile: 'reader', issuer: 'lab' }] } },
})

const { token: auditor } = await gateway.succeed('/v1/users', { json: { name: 'audit', roles: 'auditor' } })
const parent = await gateway.issue('job')
const child = (await gateway.send('/v1/grant/delegate', { token: parent.token, json: { agent: 'helper' } })).json
for (let call = 0; call <= 600; call++) await gateway.send('/api/shop/items', { token: child.token })
// The entries up to here keep the MACs of the retired secret.
await gateway.succeed('/v1/secret/rotate', { json: {} })
const question = { model: 'big', max_tokens: 1000, messages: [{ role: 'user', content: 'Hello '.repeat(1000) }] }
const answered = await gateway.send('/models/lab/v1/chat/completions', { token: parent.token, json: question })
assert.equal(answered.status, 200, answered.text)
await gateway.succeed(`/v1/grants/${parent.id}/renew`, { json: { allowance: 'look' } })
const refund = () =>
  gateway.send('/api/shop/orders/1', { token: parent.token, method: 'DELETE', json: { amount: 19.99 } })
await gateway.succeed(`/v1/approvals/${(await refund()).json.approval}/approve`, { json: {} })
await refund()
await send(gateway.url, {
  path: `${origin.url}/page`,
  headers: { host: origin.host, 'proxy-authorization': `Bearer ${parent.token}` },
})
const contract = await gateway.site('docs').contract()
await gateway.site('docs').send('/guide', { token: contract.token })
await gateway.revoke(contract.id)
await gateway.revoke(child.id)

// Requests that arrive together share a commit, whose block is compact.
await Promise.all(Array.from({ length: 20 }, () => gateway.send('/api/shop/items', { token: parent.token })))

// It is killed with a request open, so that opening it takes recovery too.
;(await open(`${gateway.url}/api/shop/hold`, { token: parent.token })).on('error', () => {})
const entries = (await gateway.ledger()).length
const checkpoint = join(gateway.state, 'checkpoint.json')
await eventually(
  async () => (await gateway.verify()).checkpointed && readFileSync(checkpoint, 'utf8').includes(`:${entries},`),
)
await gateway.stop('SIGKILL')
const database = new Database(join(gateway.state, 'metegate.db'))
const bodies = database.prepare('SELECT body FROM ledger').pluck().all().map(String)
assert(bodies.some(isPack), 'no block is packed')
assert(
  bodies.some((body) => !isPack(body) && JSON.parse(body).some((item) => typeof item === 'number')),
  'no block is compact',
)
const compact = join(gateway.dir, 'compact.db')
database.prepare('VACUUM INTO ?').run(compact)

const kept = join(import.meta.dirname, String(STORE_FORMAT))
mkdirSync(kept)
writeFileSync(join(kept, 'metegate.db.gz'), gzipSync(readFileSync(compact)))
writeFileSync(join(kept, 'checkpoint.json.txt'), readFileSync(checkpoint))
const facts = {
  config,
  entries,
  auditor,
  parent: { id: parent.id, token: parent.token },
  child: { id: child.id, token: child.token },
}
writeFileSync(join(kept, 'facts.json'), JSON.stringify(facts, null, 2))
await gateway.close()
origin.close()
provider.close()
