// PostgreSQL as providers offer it: under a private CA, and behind a real PgBouncer.
import { execFileSync, spawn } from 'node:child_process'
import { once } from 'node:events'
import { chmodSync, rmSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { afterAll, beforeAll, describe, expect, onTestFinished, test } from 'vitest'
import { prepareGateway, scratchDir } from '../support/gateway.js'
import { eventually, freePort } from '../support/http.js'
import { query } from '../support/postgres.js'
import { findProgram, lacks } from '../support/programs.js'
import { NO_POSTGRES, storeSettings } from '../support/stores.js'

const PGBOUNCER = findProgram('pgbouncer')

describe.skipIf(NO_POSTGRES || lacks(PGBOUNCER, 'pgbouncer'))('a managed PostgreSQL', () => {
  const dir = scratchDir()
  const file = (name) => join(dir, name)
  let settings
  const poolers = []

  /** Each mode is a database of the pooler. It speaks TLS to clients that ask for it. */
  async function startPooler(more = '') {
    const { port: direct, pathname } = new URL(settings.store)
    const port = await freePort()
    const target = `host=127.0.0.1 port=${direct} dbname=${pathname.slice(1)} user=metegate`
    writeFileSync(
      file(`${port}.ini`),
      `[databases]
${['session', 'transaction', 'statement'].map((mode) => `${mode} = ${target} pool_mode=${mode}`).join('\n')}
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = ${port}
unix_socket_dir =
auth_type = any
client_tls_sslmode = allow
client_tls_cert_file = ${file('server.pem')}
client_tls_key_file = ${file('server.key')}
${more}`,
    )
    const asUser = process.getuid?.() === 0 ? ['-u', 'nobody'] : []
    poolers.push(spawn(PGBOUNCER, [...asUser, file(`${port}.ini`)], { stdio: 'ignore' }))
    const url = `postgres://metegate@127.0.0.1:${port}`
    await eventually(() => query(`${url}/session`, 'SELECT 1').catch(() => false))
    return url
  }

  async function gatewayOn(store) {
    const gateway = await prepareGateway({ ...settings, store })
    onTestFinished(() => (gateway.process ? gateway.close() : rmSync(gateway.dir, { recursive: true })))
    return gateway
  }

  let pooler
  beforeAll(async () => {
    settings = await storeSettings('postgres')
    const certify = (name, ...more) => {
      const key = ['-newkey', 'ec', '-pkeyopt', 'ec_paramgen_curve:P-256', '-nodes', '-keyout', file(`${name}.key`)]
      const args = ['req', '-x509', ...key, '-subj', `/CN=${name}`, '-out', file(`${name}.pem`), ...more]
      execFileSync('openssl', args, { stdio: 'ignore' })
    }
    certify('ca')
    certify('server', '-CA', file('ca.pem'), '-CAkey', file('ca.key'), '-addext', 'subjectAltName=IP:127.0.0.1')
    chmodSync(dir, 0o755)
    chmodSync(file('server.key'), 0o644)
    pooler = await startPooler()
  })

  afterAll(async () => {
    await Promise.all(poolers.map((child) => child.kill('SIGTERM') && once(child, 'exit')))
    rmSync(dir, { recursive: true })
  })

  test('under an unknown CA is refused with the cure, and without the warning of the driver', async () => {
    const { code, stderr } = await (await gatewayOn(`${pooler}/session?sslmode=require`)).cli(['serve'])
    expect(code).toBe(1)
    expect(stderr).toMatch(/^.*PostgreSQL at 127\.0\.0\.1:\d+\/session: .*certificate.*Add `sslrootcert=.*\n$/)
  })

  test('serves through a pool of sessions once sslrootcert names the CA, and logs only JSON', async () => {
    const gateway = await gatewayOn(`${pooler}/session?sslmode=require&sslrootcert=${file('ca.pem')}`)
    await gateway.start()
    expect((await gateway.verify()).ok).toBe(true)
    expect(gateway.log.split('\n').filter((line) => /^[^{]/.test(line))).toEqual([])
  })

  test('is still checked by name, and the advice for a certificate without the name works', async () => {
    const byOtherName = `${pooler.replace('127.0.0.1', 'localhost')}/session?sslrootcert=${file('ca.pem')}`
    const { stderr } = await (await gatewayOn(`${byOtherName}&sslmode=require`)).cli(['serve'])
    const [, advised] = /check the CA alone with `(.*)`/.exec(stderr) ?? []
    expect(await query(`${byOtherName}&${advised}`, 'SELECT 1 AS one')).toEqual([{ one: 1 }])
  })

  test('with a missing CA file is refused by the names of the database and the file', async () => {
    const { stderr } = await (await gatewayOn(`${pooler}/session?sslmode=require&sslrootcert=/no/ca.pem`)).cli([
      'serve',
    ])
    expect(stderr).toMatch(/PostgreSQL at 127\.0\.0\.1:\d+\/session: .*\/no\/ca\.pem/)
  })

  test.each([
    ['transaction', ['serve']],
    ['statement', ['serve']],
    ['transaction', ['ledger', 'verify']],
  ])('behind a pool in %s mode is refused by %j, which leaves the pool as it was', async (mode, command) => {
    const { code, stderr } = await (await gatewayOn(`${pooler}/${mode}`)).cli(command)
    expect({ code, stderr }).toEqual({ code: 1, stderr: expect.stringMatching(/PgBouncer.*`pool_mode = session`/) })
    expect(await query(`${pooler}/${mode}`, 'SHOW enable_seqscan')).toEqual([{ enable_seqscan: 'on' }])
  })

  test('behind a pool whose two server connections take turns is refused too', async () => {
    const url = `${await startPooler('server_round_robin = 1')}/transaction`
    await Promise.all([query(url, 'SELECT pg_sleep(0.1)'), query(url, 'SELECT pg_sleep(0.1)')])
    expect((await (await gatewayOn(url)).cli(['serve'])).stderr).toMatch(/pool_mode = session/)
  })
})
