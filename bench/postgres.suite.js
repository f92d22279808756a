// One node on PostgreSQL against one on SQLite. PostgreSQL has its default settings, and shares the load's core.
import { sharePostgres } from '../test/support/stores.js'
import { LOAD_CORE, randomTokens } from './harness.js'

const GRANTS = 1000

export default async function postgres(bench) {
  bench.cleanups.push(await sharePostgres({ prefix: LOAD_CORE }))
  const origin = await bench.origin()
  const config = {
    apis: { shop: { url: origin.url, headers: { 'x-api-key': 'the-real-key' } } },
    profiles: { job: { limits: { calls: 1e9, in_flight: 1000 }, allow: { all: { apis: ['shop'], calls: 1e9 } } } },
  }
  const hot = []
  const spread = []
  for (const [name, store] of Object.entries({ PostgreSQL: 'postgres', SQLite: 'sqlite' })) {
    const gateway = await bench.gateway(config, { store })
    const tokens = []
    while (tokens.length < GRANTS) {
      tokens.push(...(await Promise.all(Array.from({ length: 50 }, async () => (await gateway.issue('job')).token))))
    }
    const contender = { name, gateway, url: `${gateway.url}/api/shop/items` }
    hot.push({ ...contender, headers: { authorization: `Bearer ${tokens[0]}` } })
    spread.push({ ...contender, lua: randomTokens(bench.file(`${store}.tokens`, tokens.join('\n'))) })
  }
  await bench.compare('Stores, one hot grant', hot)
  await bench.compare(`Stores, ${GRANTS} grants at random`, spread)
}
