// Large replies through each door, with their bytes metered.
import { appendFileSync, truncateSync } from 'node:fs'
import { open } from '../test/support/http.js'
import { startDoors, waysThrough } from './doors.js'
import { cycle, figure } from './harness.js'

const URLS = 4096
const END = 'the end'

export default async function bodies(bench) {
  const sizes = { medium: 100 * 2 ** 10, large: bench.sized(100) * 2 ** 20 }
  const locations = Object.entries(sizes).map(([name, bytes]) => {
    const file = bench.file(name, '')
    truncateSync(file, bytes - END.length)
    appendFileSync(file, END)
    return `location /${name}/ { root ${bench.dir}; try_files /${name} =404; add_header Cache-Control no-store; }`
  })
  const origin = await bench.origin(`sendfile on; ${locations.join('\n')}`)

  const busy = await startDoors(bench, origin)
  const contenders = Object.entries(await waysThrough(busy, origin)).map(([name, way]) => ({
    ...way,
    ...{ name, gateway: busy, holds: END, lua: cycle(`${way.prefix}/medium/%d`, URLS) },
  }))
  await bench.compare('Bodies of 100 KiB, 64 connections', contenders)

  const gateway = await startDoors(bench, origin)
  const run = bench.batches(`Bodies of ${figure(bench.sized(100))} MiB, two at a time`)
  for (const [name, { url, prefix, headers }] of Object.entries(await waysThrough(gateway, origin))) {
    await run(name, { gateway, count: 10, width: 2 }, async (index) => {
      let bytes = 0
      for await (const chunk of await open(url, { path: `${prefix}/large/${index}`, headers })) bytes += chunk.length
      if (bytes !== sizes.large) throw new Error(`${name}: a body of ${sizes.large} bytes came as ${bytes}`)
    })
  }
}
