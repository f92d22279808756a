import fc from 'fast-check'
import { expect, onTestFinished, test } from 'vitest'
import type { RowWrite } from '#metegate/store/batch'
import { MeterLog } from '#metegate/store/sqlite/meter-log'
import { startGateway } from '../support/gateway.js'
import { eventually, startOrigin } from '../support/http.js'
import { configFor, locationOf, sql } from './ledger-access.js'

/** Few large commits take several to move their rows, and many small ones take several to delete their records. */
test.each([
  { rows: 400, length: { maxLength: 15 }, busy: 1, numRuns: 60 },
  { rows: 40, length: { minLength: 100, maxLength: 100 }, busy: 40, numRuns: 20 },
])('after any commit of up to $rows rows, the log over the table gives the last value of every row', (sizes) => {
  const commit = fc.record({
    from: fc.nat(sizes.rows + 100),
    count: fc.nat(sizes.rows),
    loud: fc.nat(sizes.rows),
    idle: fc.noBias(fc.nat(sizes.busy)).map((roll) => roll === 0),
    crash: fc.nat(5),
  })
  const property = fc.property(fc.array(commit, sizes.length), (commits) => {
    const [truth, table] = [new Map(), new Map()]
    let log = []
    let backlog = new MeterLog(log, 5000)
    for (const [turn, { from, count, loud, idle, crash }] of commits.entries()) {
      const writes = Array.from(
        { length: count },
        (_, at): RowWrite => [`grant/${from + at}`, at === loud ? null : `{"n":${turn}}`, null],
      )
      const quiet = new Set(writes.flatMap(([key, json]) => (json === null ? [] : key)))
      const { rows, append, clearTo = 0 } = backlog.plan(writes, quiet, idle)
      for (const [key, json] of writes) truth.set(key, json)
      for (const [key, json] of rows) table.set(key, json)
      log = [...log, ...(append ? [{ id: append[0], writes: append[1] }] : [])].filter(({ id }) => id > clearTo)
      const reopened = new MeterLog(log, 5000)
      for (const [key, json] of truth) {
        if ([backlog, reopened].some((one) => (one.find(key) ?? [key, table.get(key)])[1] !== json)) return false
      }
      if (crash === 0) backlog = reopened
    }
    return true
  })
  fc.assert(property, { seed: 2027, numRuns: sizes.numRuns })
})

test.each([
  { records: 20_000, length: 100, commits: 4 },
  { records: 20, length: 100_000, commits: 4 },
])('a log of $records records of $length characters is deleted in $commits commits', ({ records, length, commits }) => {
  const writes = '[["grant/1",{},null]]'.padEnd(length)
  const log = new MeterLog(Array.from({ length: records }, (_, index) => ({ id: index + 1, writes })))
  const cleared = []
  while (!log.empty) cleared.push(log.plan([], new Set(), true).clearTo)
  expect(cleared).toEqual(Array.from({ length: commits }, (_, index) => ((index + 1) * records) / commits))
})

test('meters that are only in the backlog survive SIGKILL, verify, and reach the table in the end', async () => {
  const origin = await startOrigin()
  const gateway = await startGateway(configFor(origin))
  onTestFinished(() => gateway.close().then(origin.close))
  const grants = await Promise.all(Array.from({ length: 60 }, () => gateway.issue('job')))
  const backlog = () => sql(locationOf(gateway), 'SELECT id FROM backlog')
  let rounds = 0
  await eventually(async () => {
    await Promise.all(grants.map(({ token }) => gateway.send('/api/shop/items', { token })))
    rounds++
    await gateway.stop('SIGKILL')
    if ((await backlog()).length > 0) return true
    await gateway.start()
  })

  expect(await gateway.cli(['ledger', 'verify'])).toMatchObject({ code: 0 })
  await gateway.start()
  const { grants: listed } = await gateway.succeed('/v1/grants')
  expect(listed.map(({ used }) => used.calls)).toEqual(Array(60).fill(rounds))
  await eventually(async () => (await backlog()).length === 0)
  expect(await gateway.verify()).toMatchObject({ ok: true })
})
