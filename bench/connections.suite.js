// What each door adds to a lone request, and what 5,000 busy connections take in memory.
import { startDoors, waysThrough } from './doors.js'
import { cycle, figure, table } from './harness.js'

/** No two requests in flight are the same, so the egress door cannot join them. */
const URLS = 20_000

export default async function connections(bench) {
  const origin = await bench.origin()
  const through = async (gateway, connections) =>
    Object.entries(await waysThrough(gateway, origin)).map(([name, way]) => ({
      ...way,
      ...{ name, gateway, connections, lua: cycle(`${way.prefix}/%d`, URLS) },
    }))

  const lone = await through(await startDoors(bench, origin), 1)
  const direct = { name: 'the origin alone', pid: origin.pid, url: origin.url, connections: 1 }
  const [alone, ...doors] = await bench.compare('One connection, 1 KiB', [direct, ...lone])
  const row = table('Added to the median, with the sync of the draw', ['ms'])
  for (const [index, { p50Ms }] of doors.entries()) row(lone[index].name, (p50Ms - alone.p50Ms).toFixed(2))

  // Memory is a process's peak, so each door gets a gateway of its own.
  const count = bench.sized(5000)
  const crowded = []
  for (const index of lone.keys()) crowded.push((await through(await startDoors(bench, origin), count))[index])
  // Each run opens its connections anew, which takes the first seconds.
  const long = crowded.map((contender) => ({ ...contender, seconds: 2 * bench.seconds }))
  await bench.compare(`${figure(count)} connections, all busy, 1 KiB, in runs twice as long`, long)
}
