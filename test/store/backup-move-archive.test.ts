import { cpSync, existsSync, readdirSync, readFileSync, renameSync, rmSync, statSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { gunzipSync, gzipSync } from 'node:zlib'
import { afterAll, beforeAll, describe, expect, onTestFinished, test } from 'vitest'
import { csvRow } from '#metegate/ledger/csv'
import { backUp } from '#metegate/store/admin/backup'
import { moveStore } from '#metegate/store/admin/move'
import { archiveLedger } from '#metegate/store/ledger/archive'
import { openLedger } from '#metegate/store/open'
import { run, startGateway } from '../support/gateway.js'
import { eventually, open, startOrigin } from '../support/http.js'
import { partial } from '../support/narrow.js'
import { findProgram, lacks } from '../support/programs.js'
import { NO_POSTGRES, STORES, storeSettings } from '../support/stores.js'
import { configFor, holdOrAnswer, locationOf, newLocation, openNode, sql, work } from './ledger-access.js'

let origin
beforeAll(async () => {
  origin = await startOrigin(holdOrAnswer)
})
afterAll(() => origin.close())

async function gatewayForTest(more?, options?) {
  const gateway = await startGateway({ ...configFor(origin), ...more }, options)
  onTestFinished(() => gateway.close())
  return gateway
}

async function succeed(gateway, args) {
  const { code, stdout, stderr } = await gateway.cli(args)
  expect(code, stdout + stderr).toBe(0)
  return stdout
}

const json = async (gateway, args) => JSON.parse(await succeed(gateway, [...args, '--json']))
const used = async (gateway, { id }) => (await gateway.budget(id)).limits.used.calls

async function holdOne(gateway, { token }) {
  const response = await open(`${gateway.url}/api/shop/hold`, { token })
  return response.on('error', () => undefined)
}

test('a backup taken under load is a state directory that verifies and serves', async () => {
  const gateway = await gatewayForTest()
  const grant = await gateway.issue('job')
  await work(gateway, grant, 40)
  await holdOne(gateway, grant)
  const directory = join(gateway.dir, 'backups', 'monday')
  let backup
  const backingUp = json(gateway, ['backup', directory]).finally(() => {
    backup = true
  })
  while (!backup) await work(gateway, grant, 5)
  expect(await backingUp).toMatchObject({ holds_secret: true, verification: { ok: true } })
  expect(statSync(directory).mode & 0o777).toBe(0o700)
  await expect(backUp(locationOf(gateway), directory)).rejects.toThrow(/exists already/)

  const restored = await gatewayForTest({ state: directory })
  const draws = await restored.ledger({ event: 'draw' })
  expect(draws.length).toBeGreaterThan(40)
  expect(draws).toEqual((await gateway.ledger({ event: 'draw' })).slice(0, draws.length))
  await work(restored, grant, 1)
  expect(await used(restored, grant)).toBe(draws.length + 1)
  expect(await restored.verify()).toMatchObject({ ok: true })
  await restored.stop()
})

test.skipIf(NO_POSTGRES)('a store moves to PostgreSQL with its tokens, balances, keys and chain', async () => {
  const gateway = await gatewayForTest()
  const [grant, revoked] = [await gateway.issue('job'), await gateway.issue('job')]
  await work(gateway, grant, 540)
  await gateway.revoke(revoked.id)
  await holdOne(gateway, grant)
  const entries = await gateway.ledger()
  const { operatorToken, state } = gateway
  const { store, secret: other } = await storeSettings('postgres')
  const location = { state, store, secret: readFileSync(join(state, 'secret'), 'utf8') }
  await expect(moveStore(location)).rejects.toThrow(/gateway is already using/)
  await gateway.stop('SIGKILL')
  await expect(moveStore({ ...location, secret: other })).rejects.toThrow(
    /must be the one that this store was made with/,
  )
  gateway.configure({ ...configFor(origin), ...location })
  await expect(gateway.start()).rejects.toThrow(/Run `metegate store move`/)
  const twin = join(gateway.dir, 'twin')
  cpSync(state, twin, { recursive: true })

  const { kept, verification } = await json(gateway, ['store', 'move'])
  expect(verification).toMatchObject({ ok: true, entries: entries.length })
  expect([kept, join(state, 'metegate.db')].map(existsSync)).toEqual([true, false])
  await expect(moveStore({ ...location, state: twin })).rejects.toThrow(/holds a ledger already/)
  await gateway.start()
  expect(gateway.operatorToken).toBe(operatorToken)
  expect(await gateway.ledger()).toEqual([...entries, expect.objectContaining({ event: 'settle', outcome: 'unknown' })])
  await work(gateway, grant, 1)
  expect(await used(gateway, grant)).toBe(542)
  expect((await gateway.send('/api/shop/items', { token: revoked.token })).code).toBe('revoked')
  expect(await gateway.verify()).toMatchObject({ ok: true, checkpointed: true })
})

describe.each(STORES)('on %s', (store) => {
  test.skipIf(lacks(findProgram('python3'), 'python3'))(
    'export gives every entry, as JSON Lines or as CSV',
    async () => {
      const gateway = await gatewayForTest({}, { store })
      await work(gateway, await gateway.issue('job'), 520)
      const grant = await gateway.issue('job', { agent: '=HYPERLINK("x","é")', task: 'one, "two"' })
      await work(gateway, grant, 1)
      const lines = (await succeed(gateway, ['ledger', 'export'])).trimEnd().split('\n')
      expect(lines.map((line) => JSON.parse(line))).toEqual(await gateway.ledger())

      await gateway.stop()
      const file = join(gateway.dir, 'ledger.csv')
      writeFileSync(file, await succeed(gateway, ['ledger', 'export', '--format', 'csv', '--grant', grant.id]))
      const reader =
        'import csv, json, sys; print(json.dumps(list(csv.DictReader(open(sys.argv[1], encoding="utf-8-sig")))))'
      const [issue, draw, settle, ...more] = JSON.parse((await run('python3', ['-c', reader, file])).stdout)
      expect(more).toEqual([])
      expect(JSON.parse(issue.more)).toMatchObject({ profile: 'job' })
      expect(draw).toMatchObject({ chain: '1', agent: `'=HYPERLINK("x","é")`, task: 'one, "two"', cost: '{"calls":1}' })
      expect(settle).toMatchObject({ draw_seq: draw.seq, status: '200' })
    },
  )

  test('the archive forgets transient grants once their rows are gone', async () => {
    const location = await newLocation(store)
    const node = await openNode(location)
    onTestFinished(() => node.close().then(() => rmSync(location.state, { recursive: true })))
    const record = (entry) => node.store.transact([], (tx) => tx.record(entry))
    await record({ event: 'issue', grant: 'g_visitor', transient: true })
    await record({ event: 'note' })
    expect((await archiveLedger(location, Infinity, location.state)).entries).toBe(1)
    expect(await node.verify()).toMatchObject({ ok: true, grants: 0 })
    await record({ event: 'revoke', grant: 'g_visitor' })
    expect(await node.verify({ archive: true })).toMatchObject({ ok: true })
  })

  test('old entries move to files beside a running gateway, and the ledger still verifies', async () => {
    const gateway = await gatewayForTest({ lease: '2s' }, { store })
    const location = locationOf(gateway)
    const directory = join(gateway.dir, 'cold')
    const grant = await gateway.issue('job')
    await work(gateway, grant, 20)
    const against = await succeed(gateway, ['ledger', 'checkpoint'])
    const early = await holdOne(gateway, grant)
    await work(gateway, grant, 600)
    await holdOne(gateway, grant)
    early.destroy()
    await eventually(async () => (await gateway.ledger({ event: 'settle' })).length === 621)
    const all = await gateway.ledger()
    expect(await archiveLedger(location, Date.now() - 3_600_000, directory)).toEqual({ entries: 0, files: [] })
    expect((await gateway.cli(['ledger', 'archive', '--before', '0s', '--grant', grant.id])).stderr).toMatch(
      /does not take/,
    )

    // It stops short of the draw that is still open.
    const { entries, files } = await json(gateway, ['ledger', 'archive', '--before', '0s', '--to', directory])
    const left = await gateway.ledger()
    expect(left.map(({ event }) => event)).toEqual(['draw', 'settle'])
    const blocks = gunzipSync(readFileSync(files[0])).toString().trimEnd().split('\n')
    const archived = blocks.flatMap((line) => JSON.parse(line).entries)
    expect(archived).toEqual(all.slice(0, entries).map(({ id: _, ...entry }) => entry))
    expect(await gateway.verify()).toMatchObject({ ok: true, entries: 2, archived: entries })

    // The segment that is being filled reaches back into the archive, and recovery starts from what is left.
    await work(gateway, grant, 500)
    await gateway.stop('SIGKILL')
    await gateway.start()
    await eventually(async () => (await gateway.ledger({ event: 'settle' })).length === 502)
    expect(await used(gateway, grant)).toBe(1122)
    expect(await gateway.verify()).toMatchObject({ ok: true, archived: entries })
    await work(gateway, grant, 2)
    expect((await archiveLedger(location, Date.now(), directory)).entries).toBeGreaterThan(1000)
    expect(await gateway.succeed('/v1/ledger/verify', { json: { against } })).toMatchObject({ ok: true })
    await gateway.stop()

    const problem = async (scrutiny?) => {
      const books = await openLedger(location)
      return (await books.verify(scrutiny).finally(books.close)).problem
    }
    const moved = join(gateway.dir, 'colder')
    renameSync(directory, moved)
    expect(await problem()).toBeUndefined()
    expect(await problem({ against })).toMatch(/archive file chain-1-from-0+1-\w+\.jsonl\.gz is not in/)
    await succeed(gateway, ['ledger', 'verify', '--archive', moved])
    const first = join(moved, readdirSync(moved).sort()[0])
    writeFileSync(first, gzipSync(blocks.join('\n').replace('/items', '/other')))
    expect(await problem({ archive: moved })).toMatch(/are not as they were written/)
    writeFileSync(first, gzipSync(blocks.join('\n')).subarray(0, 100))
    expect(await problem({ archive: moved })).toMatch(/is damaged/)
    await sql(location, `UPDATE state SET value = replace(value, '"calls":11', '"calls":10')`)
    expect(await problem()).toMatch(/balances of the archived entries are not as they were written/)
    await expect(archiveLedger(location, Date.now(), directory)).rejects.toThrow(/Nothing was done/)
  }, 180_000)
})

test.each([
  ['=1+1', "'=1+1"],
  ['+1', "'+1"],
  ['-1', "'-1"],
  ['@SUM(A1)', "'@SUM(A1)"],
  ['  =1', "'  =1"],
  ['\t=1', "'\t'=1"],
  ['＝1', "'＝1"],
  ['a;=1', "a;'=1"],
  ['a\n=1', "a\n'=1"],
  ['a-b=c@d', 'a-b=c@d'],
])('in CSV, %j stays text', (agent, cell) => {
  expect(csvRow(partial({ id: '1.10', agent }))).toMatch(`1,10,,,,,"${cell}",`)
})
