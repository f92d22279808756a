import { rmSync } from 'node:fs'
import { join } from 'node:path'
import { pino } from 'pino'
import { afterAll, beforeAll, beforeEach, describe, expect, onTestFinished, test } from 'vitest'
import { CurrentConfig } from '#metegate/config/current'
import { parseConfig } from '#metegate/config/load'
import { ConfigSource } from '#metegate/config/source'
import { openGate } from '#metegate/gate/open'
import type { Address, Operation } from '#metegate/grants/operation'
import { Refusal } from '#metegate/grants/refusal'
import { Redactor } from '#metegate/redaction/redactor'
import { StoreUnavailable } from '#metegate/store/store'
import { locationOf, sql } from '../store/ledger-access.js'
import { stubForwarder } from '../support/forwarder.js'
import { scratchDir, startGateway } from '../support/gateway.js'
import { eventually, startOrigin } from '../support/http.js'
import { accepted } from '../support/narrow.js'
import { STORES } from '../support/stores.js'

const ERROR_LEVEL = 50

describe.each(STORES)('a damaged store, on %s', (store) => {
  let origin
  let gateway
  const grants = {}

  beforeAll(async () => {
    origin = await startOrigin()
    const apis = { shop: { url: origin.url }, paced: { url: origin.url, concurrency: 1 } }
    const profiles = {
      terms: { allow: { lost: { apis: ['shop'] } } },
      pool: { pool: { in_flight: 5 }, allow: { all: { apis: ['shop'] } } },
      pace: { allow: { all: { apis: ['paced'] } } },
    }
    gateway = await startGateway({ apis, profiles }, { store })
    for (const profile of Object.keys(profiles)) grants[profile] = await gateway.issue(profile)
    await gateway.stop()
    await sql(
      locationOf(gateway),
      `DELETE FROM state WHERE key LIKE 'terms/%' AND value LIKE '%"lost"%';
       INSERT INTO state (key, value) VALUES ('pool/pool', '{"window_end":0,"in_flight":0}'), ('site-line/api:paced', '{}')`,
    )
    await gateway.start()
  })

  // After a step has thrown, SQLite refuses steps until the commit that was being synced is done.
  beforeEach(async () => {
    await eventually(() => gateway.issue('pace').catch(() => false))
  })

  afterAll(() => gateway.close().finally(() => origin.close()))

  test.each([
    ['as a token is identified', 'terms', 'shop', /the terms \S+ are missing/],
    ['in a step of the store', 'pool', 'shop', /TypeError/],
    ["in the queue for an API's pace", 'pace', 'paced', /TypeError/],
  ])('a bad row that is met %s is an internal error, and its cause is logged once', async (_, profile, api, cause) => {
    const start = gateway.log.length
    const reply = await gateway.send(`/api/${api}/items`, { token: grants[profile].token })
    expect(reply).toMatchObject({ status: 500, code: 'internal_error' })
    expect(origin.requests).toEqual([])

    // The line of a reload comes after all that the request logged.
    gateway.process.kill('SIGHUP')
    await eventually(() => gateway.log.includes('the config was reloaded', start))
    const lines = gateway.log.slice(start).split('\n')
    expect(lines.filter((line) => cause.test(line))).toHaveLength(1)
  })

  test('a query that the database rejects is an internal error, and no outage', async () => {
    await sql(locationOf(gateway), 'ALTER TABLE ledger RENAME seq TO renamed')
    onTestFinished(() => sql(locationOf(gateway), 'ALTER TABLE ledger RENAME renamed TO seq'))
    expect((await gateway.admin('/v1/ledger')).code).toBe('internal_error')
    await expect.poll(() => gateway.log, { timeout: 10_000 }).toMatch(/column.*seq/)
  })
})

/** A gate in this process, with the errors that it logs. `failOnce` has one call of the store reject. */
async function startGate() {
  const dir = scratchDir()
  const text = 'state: state\nprofiles: { job: { allow: { files: { tools: ["files.*"], bytes: 2MB } } } }'
  const config = parseConfig(new ConfigSource(join(dir, 'metegate.yaml'), {}, text))
  const lines = []
  const log = pino({}, { write: (line) => lines.push(JSON.parse(line)) })
  const { gate, issuer, storage } = await openGate(new CurrentConfig(config), new Redactor(), log)
  onTestFinished(async () => {
    await gate.close(0)
    await storage.close()
    rmSync(dir, { recursive: true })
  })
  const caller = accepted(
    await gate.identify(accepted(await issuer.issue({ profile: 'job', agent: 'a', task: 't', by: 'test' })).token),
  )
  const address: Address = { kind: 'tools', name: 'files.read' }
  const operation: Operation = { door: 'tools', class: 'read', method: 'tools/call', address, target: address.name }
  const cuts = []
  return {
    cuts,
    errors: () => lines.filter(({ level }) => level === ERROR_LEVEL).map(({ err }) => err.message),
    pass: (forward) =>
      gate.pass(
        caller,
        operation,
        stubForwarder(forward, ({ code }) => cuts.push(code)),
      ),
    refuse: () => gate.refuse(caller, operation, new Refusal('invalid_request', 'It is malformed.')),
    failOnce(method, error) {
      storage.store[method] = () => {
        delete storage.store[method]
        return Promise.reject(error)
      }
    },
  }
}

describe.each([
  ['a fault is logged once', () => new Error('a bug'), 'internal_error', ['a bug']],
  ["the store's outage is left for the store to log", () => new StoreUnavailable('down'), 'store_unavailable', []],
])('%s', (_, failure, code, logged) => {
  test('in a top-up, which cuts the request', async () => {
    const { pass, failOnce, cuts, errors } = await startGate()
    await pass(async (draw) => {
      failOnce('transact', failure())
      expect(await draw.countBytes(1_000_000)).toBe(false)
      return { sent: 'yes' }
    })
    expect({ cuts, errors: errors() }).toEqual({ cuts: [code], errors: logged })
  })

  test('in a settle', async () => {
    const { pass, failOnce, errors } = await startGate()
    await pass(async () => {
      failOnce('transact', failure())
      return { sent: 'yes' }
    })
    expect(errors()).toEqual(logged)
  })

  test.each([
    ['explained', 'view'],
    ['recorded', 'transact'],
  ])('as a refusal is %s, and the refusal stands', async (_, method) => {
    const { refuse, failOnce, errors } = await startGate()
    failOnce(method, failure())
    expect((await refuse()).code).toBe('invalid_request')
    expect(errors()).toEqual(logged)
  })
})

test('a request is cut if a fault hides whether its grant was revoked', async () => {
  const { pass, failOnce, cuts, errors } = await startGate()
  await pass(async () => {
    failOnce('peek', new Error('a bug'))
    await eventually(() => cuts.length > 0, 10_000)
    return { sent: 'yes' }
  })
  expect({ cuts, errors: errors() }).toEqual({ cuts: ['internal_error'], errors: ['a bug'] })
})
