import { readdirSync, rmSync } from 'node:fs'
import { join } from 'node:path'
import pg from 'pg'
import { describe, expect, onTestFinished, test } from 'vitest'
import { ArchiveConflict, Archiver } from '#metegate/store/ledger/archiver'
import { eventually } from '../support/http.js'
import { NO_POSTGRES, STORES } from '../support/stores.js'
import { newLocation, openNode, sql } from './ledger-access.js'

async function nodeWithNotes(store, count) {
  const location = await newLocation(store)
  const node = await openNode(location)
  onTestFinished(() => node.close().then(() => rmSync(location.state, { recursive: true })))
  for (let note = 0; note < count; note++) await node.store.transact([], (tx) => tx.record({ event: 'note' }))
  const options = { before: Infinity, directory: join(location.state, 'archive') }
  const archiver = (database: Untyped = node.store) => Archiver.open(node.reader, database, node.keychain)
  return { location, node, options, archiver }
}

describe.each(STORES)('on %s', (store) => {
  test('an archiver that loses does not remove the file that another is about to commit', async () => {
    const { node, options, archiver } = await nodeWithNotes(store, 4)
    const outdated = await archiver()
    await (await archiver()).saveBalances()
    const winner = await archiver({
      amend: async (statements) => {
        await expect(outdated.archive(options)).rejects.toThrow(ArchiveConflict)
        return node.store.amend(statements)
      },
    })
    await winner.archive(options)
    expect(await node.verify({ archive: true })).toMatchObject({ ok: true, archived: 3 })
    expect(readdirSync(options.directory)).toHaveLength(1)
  })
})

test.skipIf(NO_POSTGRES)(
  'a pack that is committed while the archiver waits for its blocks is deleted too',
  async () => {
    const { location, node, options, archiver } = await nodeWithNotes('postgres', 6)
    const packer = new pg.Client({ connectionString: location.store })
    await packer.connect()
    onTestFinished(() => packer.end())
    // As a packer does, this deletes the first blocks and inserts a new row in their place.
    await packer.query(`BEGIN; WITH gone AS (DELETE FROM ledger WHERE seq <= 2 RETURNING *)
    INSERT INTO ledger SELECT chain, seq, 2, time, mac, body FROM gone WHERE seq = 2`)
    const archiving = (await archiver()).archive(options)
    const waiting = `SELECT FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'`
    await eventually(async () => (await sql(location, waiting)).length > 0)
    await packer.query('COMMIT')
    await archiving
    expect(await node.verify({ archive: true })).toMatchObject({ ok: true, archived: 5, entries: 1 })
  },
)
