// The site door beside other edges; a contract holder during a flood; a large body.
import { truncateSync } from 'node:fs'
import { setTimeout } from 'node:timers/promises'
import { startSites } from '../test/doors/site/support.js'
import { open } from '../test/support/http.js'
import { peakMemoryMb } from './harness.js'
import { startEdges } from './peers/edges.js'

const FLOOD_CONNECTIONS = 256
const GIB = 2 ** 30

/** Each request of the flood comes from one of so many addresses, as a trusted proxy reports them. */
const fromAddresses = (count) => `function request()
    local n = math.random(${count})
    local address = string.format("10.%d.%d.%d", math.floor(n / 65536), math.floor(n / 256) % 256, n % 256)
    return wrk.format(nil, nil, { ["X-Forwarded-For"] = address })
  end`

export default async function site(bench) {
  const large = bench.file('large', '')
  truncateSync(large, GIB)
  const origin = await bench.origin(`location = /docs/large { alias ${large}; }`)
  const allow = { docs: { paths: ['/docs/'] } }
  const docs = { origin: origin.url, offers: [{ profile: 'reader', issuer: 'lab' }] }
  const config = {
    sites: { docs, public: { ...docs, trusted_proxies: ['127.0.0.1'], anonymous: [{ profile: 'visitor' }] } },
    profiles: {
      reader: { ttl: '1d', limits: { calls: 1e9, in_flight: 1000 }, allow },
      visitor: { ttl: '10m', limits: { rate: '20/s', in_flight: 16 }, pool: { rate: '1000/s', in_flight: 200 }, allow },
    },
  }
  const start = () => startSites(config, { start: (...given) => bench.gateway(...given) })
  /** A token lives five minutes, so each run gets its own. */
  const holder = (gateway, siteName, name, connections) => {
    const load = async (seconds) => {
      const { url, contract } = gateway.site(siteName)
      const { token } = await contract({ sub: 'bench', job_id: 'bench' })
      return bench.wrk({ url: `${url}/docs/a`, headers: { authorization: `Bearer ${token}` }, connections }, seconds)
    }
    return { name, gateway, load }
  }

  const first = await start()
  await bench.compare('Site door, 1 KiB, 64 connections', [
    holder(first, 'docs', 'Metegate: a contract, ledger synced', 64),
    ...(await startEdges(bench, origin)),
  ])

  const second = await start()
  const quiet = holder(second, 'public', 'no flood', 1)
  const flooded = (name, addresses) => {
    const load = async (seconds) => {
      const flood = {
        url: `${second.sites.public}/docs/a`,
        lua: fromAddresses(addresses),
        connections: FLOOD_CONNECTIONS,
        holds: '',
      }
      const flooding = bench.wrk(flood, seconds + 1)
      await setTimeout(500)
      return (await Promise.all([quiet.load(seconds), flooding]))[0]
    }
    return { name, gateway: second, load }
  }
  await bench.compare(`A contract holder on one connection, during a flood on ${FLOOD_CONNECTIONS}`, [
    quiet,
    flooded('a flood from one address', 1),
    flooded('a flood from a million addresses', 1e6),
  ])

  const third = await start()
  const { token } = await third.site('docs').contract()
  const began = performance.now()
  let bytes = 0
  for await (const chunk of await open(`${third.sites.docs}/docs/large`, { token })) bytes += chunk.length
  if (bytes !== GIB) throw new Error(`the large body came as ${bytes} bytes`)
  const seconds = ((performance.now() - began) / 1000).toFixed(1)
  console.log(
    `\nA body of 1 GiB: ${seconds} s, with at most ${peakMemoryMb(third.process.pid).toFixed(0)} MB resident.`,
  )
}
