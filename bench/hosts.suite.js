// The egress door on a wide web: many hosts, new https hosts, and a long robots.txt. One origin plays them all.
import { once } from 'node:events'
import { readFileSync } from 'node:fs'
import { request } from 'node:http'
import { connect } from 'node:tls'
import { caCertificatePath } from '#metegate/proxy/certificate-file'
import { send } from '../test/support/http.js'
import { LIMITS, LOOPBACK_NAMES, proxied, UNPACED } from './doors.js'
import { expectReply, figure, peakMemoryMb } from './harness.js'

/** Rules of each kind, with a path that the first of them forbids. */
const ROBOTS = {
  prefixes: { rule: (index) => `/docs/closed-${index}/`, closed: '/docs/closed-0/a' },
  wildcards: { rule: (index) => `/*/closed-${index}/*.pdf$`, closed: '/docs/closed-0/a.pdf' },
}

export default async function hosts(bench) {
  // Each host is visited once, so the origin does not keep its connection for long.
  const origin = await bench.secureOrigin('*.bench.test', 'keepalive_timeout 1s;')
  const start = async (hosts) => {
    const config = { egress: { hosts }, profiles: { job: { limits: LIMITS, allow: { web: { urls: ['*'] } } } } }
    const gateway = await bench.gateway(config, { env: { ...LOOPBACK_NAMES, NODE_EXTRA_CA_CERTS: origin.caFile } })
    return { gateway, token: (await gateway.issue('job')).token }
  }
  await longRobots(bench, start)

  const first = bench.batches('First contact with an https host: certificate, two handshakes, robots.txt, page')
  for (const count of [100, 1000].map((full) => bench.sized(full))) {
    const { gateway, token } = await start({ '*.bench.test': UNPACED })
    const ca = readFileSync(caCertificatePath(gateway.state))
    await first(`${figure(count)} hosts, one at a time`, { gateway, count, width: 1 }, async (index) =>
      expectReply(await intercepted(gateway, token, ca, `h${index}.bench.test`, origin.tlsPort), 200, 'xxx'),
    )
  }

  // A host on loopback must be named in the config, and only one that is named by itself is a site of its own.
  const wide = bench.batches('Hosts, each with its own pace: robots.txt and one page')
  for (const count of [10_000, 100_000].map((full) => bench.sized(full))) {
    const names = Array.from({ length: count }, (_, index) => `h${index}.test`)
    const { gateway, token } = await start(
      Object.fromEntries(names.map((name) => [name, { private: true, interval: 0 }])),
    )
    const name = `${figure(count)}, in ${peakMemoryMb(gateway.process.pid).toFixed(0)} MB once their config is read`
    await wide(name, { gateway, count, width: 64 }, async (index) =>
      expectReply(await proxied(bench, gateway, token, `http://${names[index]}:${origin.port}/`), 200, 'xxx'),
    )
  }
}

async function longRobots(bench, start) {
  const files = [{ name: 'one rule', kib: 0, ...ROBOTS.prefixes }]
  for (const [kind, rules] of Object.entries(ROBOTS)) {
    for (const kib of [50, 500]) files.push({ name: `${kib} KiB of ${kind}`, kib, ...rules })
  }
  for (const [index, { kib, rule }] of files.entries()) {
    let text = `User-agent: *\nDisallow: ${rule(0)}\n`
    for (let line = 1; text.length < kib * 1024 - 100; line++) text += `Disallow: ${rule(line)}\n`
    bench.file(`r${index}.bench.test`, text)
  }
  const origin = await bench.origin(`rewrite ^/robots.txt$ /rules;
    location = /rules { root ${bench.dir}; try_files /$host =404; }`)
  const { gateway, token } = await start({ '*.bench.test': UNPACED })
  const batch = { gateway, count: bench.sized(10_000), width: 32 }
  const run = bench.batches(`${figure(batch.count)} pages of a host with a robots.txt of`)
  for (const [index, { name, closed }] of files.entries()) {
    const get = (path) => proxied(bench, gateway, token, `http://r${index}.bench.test:${origin.port}${path}`)
    await run(name, batch, async (page) => expectReply(await get(`/docs/open-${page}/guide.html`), 200, 'xxx'))
    expectReply(await get(closed), 403, 'robots_disallowed')
  }
}

async function intercepted(gateway, token, ca, host, port) {
  const headers = { 'proxy-authorization': `Bearer ${token}` }
  const connecting = request(gateway.url, { method: 'CONNECT', path: `${host}:${port}`, headers, agent: false }).end()
  const [, socket] = await once(connecting, 'connect')
  const createConnection = () => connect({ socket: socket.setNoDelay(), servername: host, ca })
  return send(`http://${host}:${port}/`, { agent: undefined, createConnection })
}
