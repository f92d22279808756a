// The forward proxy beside Squid and mitmproxy, and a crowd of agents on a few pages.
import { chmodSync } from 'node:fs'
import { crowd, PAGES } from '../test/doors/egress/crowd.js'
import { freePort } from '../test/support/http.js'
import { sharePostgres } from '../test/support/stores.js'
import { cycle, LOAD_CORE } from './harness.js'

/** Far more than there are connections, so that no two requests in flight are the same and could be joined. */
const URLS = 4096
const AGENTS = 2000

export default async function egress(bench) {
  // Started as root, Squid becomes another user.
  chmodSync(bench.dir, 0o777)
  const origin = await bench.secureOrigin('127.0.0.1')
  const files = { ca: origin.caFile, signer: bench.file('signer.pem', origin.ca.cert + origin.ca.key) }
  const tlsHost = `127.0.0.1:${origin.tlsPort}`

  const site = { private: true, interval: '0s', concurrency: 1000 }
  const gateway = await bench.gateway(
    {
      egress: { hosts: { [origin.host]: site, [tlsHost]: site } },
      profiles: { job: { limits: { calls: 1e9, in_flight: 1000 }, allow: { web: { urls: ['*'], calls: 1e9 } } } },
    },
    { env: { NODE_EXTRA_CA_CERTS: files.ca } },
  )
  const { token } = await gateway.issue('job')
  /** @type {Untyped[]} */
  const proxies = [
    { name: 'Metegate: token, meters, robots.txt, synced ledger', gateway, port: new URL(gateway.url).port },
    { name: 'Squid: access log, no authentication', ...(await startSquid(bench, files)) },
  ]

  const plain = (path, urls) =>
    proxies.map((proxy) => ({
      ...proxy,
      url: `http://127.0.0.1:${proxy.port}`,
      headers: { Host: origin.host, 'Proxy-Authorization': `Bearer ${token}` },
      lua: cycle(`${origin.url}${path}%d`, urls),
    }))
  await bench.compare('Egress door, uncached fetches, 1 KiB', plain('/', URLS))
  await bench.compare('Egress door, cache hits, 1 KiB', plain('/cached/', PAGES))

  // wrk cannot send CONNECT, so socat opens a tunnel for each of its connections.
  const interceptors = [
    ...proxies,
    { name: 'mitmproxy: no log, no authentication', ...(await startMitmproxy(bench, files)) },
  ]
  for (const proxy of interceptors) {
    proxy.bridge = await freePort()
    const listen = `TCP-LISTEN:${proxy.bridge},bind=127.0.0.1,fork,backlog=128,nodelay`
    const through = `PROXY:127.0.0.1:${tlsHost},proxyport=${proxy.port},proxyauth=agent:${token},nodelay`
    await bench.start([bench.program('socat'), '-lf', '/dev/null', listen, through], proxy.bridge, { core: LOAD_CORE })
  }
  const intercepted = (some, path, urls) =>
    some.map((proxy) => ({
      ...proxy,
      url: `https://127.0.0.1:${proxy.bridge}`,
      headers: { Host: tlsHost },
      lua: cycle(`${path}%d`, urls),
    }))
  await bench.compare(
    'Egress door, uncached fetches over intercepted https, 1 KiB',
    intercepted(interceptors, '/', URLS),
  )
  await bench.compare('Egress door, cache hits over intercepted https, 1 KiB', intercepted(proxies, '/cached/', PAGES))

  bench.cleanups.push(await sharePostgres())
  console.log(`\n### ${AGENTS} agents read the same ${PAGES} pages\n`)
  console.log(
    '| | right answers | page fetches | robots.txt fetches | sent too early | seconds | memory MB, largest node |',
  )
  console.log('| --- | ---: | ---: | ---: | ---: | ---: | ---: |')
  for (const [name, store, nodes] of [
    ['one node, SQLite', 'sqlite', 1],
    ['three nodes, PostgreSQL', 'postgres', 3],
  ]) {
    const seen = await crowd({ agents: AGENTS, nodes, store })
    const cells = [
      seen.rightAnswers,
      seen.fetches,
      seen.robotsFetches,
      seen.tooEarly,
      seen.seconds.toFixed(1),
      seen.peakMb.toFixed(0),
    ]
    console.log(`| ${name} | ${cells.join(' | ')} |`)
  }
}

async function startMitmproxy(bench, { ca }) {
  const port = await freePort()
  const settings = [`confdir=${bench.dir}`, `ssl_verify_upstream_trusted_ca=${ca}`].flatMap((one) => ['--set', one])
  const command = [bench.program('mitmdump'), '--quiet', '--listen-host', '127.0.0.1', '-p', port, ...settings]
  return { port, pid: await bench.start(command, port) }
}

async function startSquid(bench, { ca, signer }) {
  const port = await freePort()
  const config = `http_port 127.0.0.1:${port} ssl-bump tls-cert=${signer} generate-host-certificates=on
    sslcrtd_program /usr/lib/squid/security_file_certgen
    acl start at_step SslBump1
    ssl_bump peek start
    ssl_bump bump all
    tls_outgoing_options cafile=${ca}
    http_access allow localhost
    cache_mem 64 MB
    access_log stdio:${bench.dir}/squid-access.log
    cache_log ${bench.dir}/squid.log
    pid_filename none
    netdb_filename none
    pinger_enable off
    dns_nameservers 127.0.0.1
    visible_hostname localhost
    shutdown_lifetime 0 seconds`
  const command = [bench.program('squid'), '-N', '-f', bench.file('squid.conf', `${config.replace(/^ +/gm, '')}\n`)]
  return { port, pid: await bench.start(command, port) }
}
