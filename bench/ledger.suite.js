// What a long ledger costs: start-up, queries, `verify` and disk. Writing ten million entries takes some minutes.
import { readdirSync, statSync } from 'node:fs'
import { join } from 'node:path'
import Database from 'better-sqlite3'
import { send } from '../test/support/http.js'
import { startDoors, waysThrough } from './doors.js'
import { expectReply, figure, ledgerLength, median, peakMemoryMb, repeat, table } from './harness.js'
import { startWithLedger } from './long-ledger.js'

export default async function ledger(bench) {
  await diskPerRequest(bench)
  for (const full of [1_000_000, 10_000_000]) await longLedger(bench, bench.sized(full))
}

async function diskPerRequest(bench) {
  const origin = await bench.origin()
  const gateway = await startDoors(bench, origin)
  const count = bench.sized(10_000)
  const row = table(`Bytes of disk for a request, over ${figure(count)}`, ['one at a time', '64 at a time'])
  /** A gateway that has stopped has no write-ahead log. The pages that packing has freed are left out, as they are reused. */
  const settledBytes = async () => {
    await gateway.stop()
    const database = new Database(join(gateway.state, 'metegate.db'))
    const pragma = (name) => Number(database.pragma(name, { simple: true }))
    const bytes = (pragma('page_count') - pragma('freelist_count')) * pragma('page_size')
    database.close()
    await gateway.start()
    return bytes
  }
  let before = await settledBytes()
  for (const name of Object.keys(await waysThrough(gateway, origin))) {
    const cells = []
    for (const width of [1, 64]) {
      const { url, prefix, headers } = (await waysThrough(gateway, origin))[name]
      await repeat(count, width, async (index) =>
        expectReply(await send(url, { path: `${prefix}/items/${index}`, headers, agent: bench.agent }), 200),
      )
      const after = await settledBytes()
      cells.push(((after - before) / count).toFixed(0))
      before = after
    }
    row(name, ...cells)
  }
}

async function longLedger(bench, entries) {
  const { gateway, grants } = await startWithLedger(bench, entries, Math.ceil(entries / 1000))
  const length = await ledgerLength(gateway)
  const size = `${(bytesIn(gateway.state) / 1e6).toFixed(0)} MB`
  const row = table(`A ledger of ${figure(length)} entries and ${figure(grants.length)} grants, ${size}`, [
    'ms',
    'found',
  ])
  const time = async (name, work, /** @type {Untyped} */ { before, rounds = bench.rounds } = {}) => {
    const times = []
    let found
    while (times.length < rounds) {
      await before?.()
      const start = performance.now()
      found = await work()
      times.push(performance.now() - start)
    }
    row(name, median(times).toFixed(0), found ?? '')
  }

  await time('start-up', () => gateway.start(), { before: () => gateway.stop() })
  await time('start-up after a kill', () => gateway.start(), { before: () => gateway.stop('SIGKILL') })
  const [oldest] = grants
  for (const [name, filter] of Object.entries({
    'the newest': '',
    'the oldest grant': `grant=${oldest.id}`,
    'an old task': `task=${oldest.task}`,
    'a host': 'host=h7.example.org',
    'an hour, five days ago': 'since=121h&until=120h',
    'a name that is nowhere': 'agent=nobody',
  })) {
    const query = async () =>
      (await gateway.succeed(`/v1/ledger?direction=backward&limit=100&${filter}`)).entries.length
    await time(`a page of 100: ${name}`, query)
  }
  const verify = async () => {
    const { ok, problem, entries: checked } = await gateway.verify()
    if (!ok || checked < length) throw new Error(`verify checked ${checked} entries of ${length}: ${problem}`)
    return figure(checked)
  }
  await time('`verify`, once', verify, { rounds: 1 })
  console.log(`\nAt most ${peakMemoryMb(gateway.process.pid).toFixed(0)} MB were resident.`)
  await gateway.close()
}

function bytesIn(directory) {
  const sizes = readdirSync(directory, { recursive: true }).map((name) => statSync(join(directory, name)).size)
  return sizes.reduce((sum, size) => sum + size, 0)
}
