// node test/store/formats/write.js: keeps a small store of the current format, for every later version to open.
// Run it once, when a format is first released. What it wrote is never changed.
import { mkdirSync, readFileSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { gzipSync } from 'node:zlib'
import Database from 'better-sqlite3'
import { STORE_FORMAT } from '#metegate/store/schema'
import { answer, startSites } from '../../doors/site/support.js'
import { eventually, open, send, startOrigin } from '../../support/http.js'

const origin = await startOrigin(answer)
const config = {
  secret: 'the secret of a fixture, which guards nothing',
  approval_wait: '0s',
  apis: { shop: { url: `${origin.url}/shop` } },
  profiles: {
    job: {
      ttl: '3650d',
      pool: { per: '1d', spend: { usd: 100 } },
      allow: {
        look: { apis: ['shop'], calls: 600, rate: '1000/s', bytes: '1MB' },
        web: { urls: [origin.url] },
        refund: { class: 'irreversible', apis: ['shop'], cost: { usd: 'args.amount' }, spend: { usd: 50 } },
      },
    },
    reader: { allow: { docs: { paths: ['/'] } } },
  },
}
const gateway = await startSites({
  ...config,
  egress: { hosts: { [origin.host]: { private: true } } },
  sites: { docs: { origin: origin.url, offers: [{ profile: 'reader', issuer: 'lab' }] } },
})

const { token: auditor } = await gateway.succeed('/v1/users', { json: { name: 'audit', roles: 'auditor' } })
const parent = await gateway.issue('job')
const child = (await gateway.send('/v1/grant/delegate', { token: parent.token, json: { agent: 'helper' } })).json
for (let call = 0; call <= 600; call++) await gateway.send('/api/shop/items', { token: child.token })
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

// It is killed with a request open, so that opening it takes recovery too.
;(await open(`${gateway.url}/api/shop/hold`, { token: parent.token })).on('error', () => {})
const entries = (await gateway.ledger()).length
const checkpoint = join(gateway.state, 'checkpoint.json')
await eventually(
  async () => (await gateway.verify()).checkpointed && readFileSync(checkpoint, 'utf8').includes(`:${entries},`),
)
await gateway.stop('SIGKILL')
const compact = join(gateway.dir, 'compact.db')
new Database(join(gateway.state, 'metegate.db')).prepare('VACUUM INTO ?').run(compact)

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
