// Ten minutes of mixed traffic through every door, with grants coming and going, to see whether memory stays flat.
import { setTimeout } from 'node:timers/promises'
import { send } from '../test/support/http.js'
import { article, callEcho, proxied, startDoors } from './doors.js'
import { expectReply, figure, ledgerLength, memoryMb, repeat, table } from './harness.js'

const PERIODS = 10
/** Each second one job is issued, does this many rounds of work and is revoked. A slow second is not made up for. */
const ROUNDS = 100
const CACHED_PAGES = 500

export default async function soak(bench) {
  bench.file('page.html', article(10_000))
  const origin = await bench.origin(`location = /page.html { root ${bench.dir}; default_type text/html; }`)
  const gateway = await startDoors(bench, origin)
  const web = `http://web.bench.test:${origin.port}`
  const { agent } = bench
  let jobs = 0

  async function job() {
    const name = `job-${++jobs}`
    const root = await gateway.issue('job', { task: name })
    const { token } = expectReply(await gateway.send('/v1/grant/delegate', { token: root.token, json: {} }), 200).json
    const contract = await gateway.site('docs').contract()
    const json = { url: `${web}/page.html?${name}`, format: 'markdown' }
    expectReply(await gateway.send('/v1/fetch', { token, json, agent }), 200, '## Part 1')
    await repeat(ROUNDS, 8, async (round) => {
      expectReply(await gateway.send(`/api/shop/${name}/${round}`, { token, agent }), 200)
      expectReply(await proxied(bench, gateway, token, `${web}/${name}/${round}`), 200)
      expectReply(await proxied(bench, gateway, token, `${web}/cached/${(jobs * ROUNDS + round) % CACHED_PAGES}`), 200)
      expectReply(await send(`${gateway.sites.docs}/${name}/${round}`, { token: contract.token, agent }), 200)
      await callEcho(bench, gateway, token)
      expectReply(await gateway.send('/api/shop/items', { token, method: 'DELETE', agent }), 403, 'out_of_scope')
    })
    await gateway.revoke(root.id)
  }

  const seconds = bench.sized(60)
  const row = table(`Soak: at most one job of ${ROUNDS * 6} requests a second`, [
    'jobs',
    'ledger entries',
    'resident MB',
  ])
  for (let period = 1; period <= PERIODS; period++) {
    const end = performance.now() + seconds * 1000
    while (performance.now() < end) await Promise.all([job(), setTimeout(1000)])
    row(`${period * seconds} s`, jobs, figure(await ledgerLength(gateway)), memoryMb(gateway.process.pid).toFixed(0))
  }
  const { ok, problem } = await gateway.verify()
  if (!ok) throw new Error(`the ledger does not verify: ${problem}`)
}
