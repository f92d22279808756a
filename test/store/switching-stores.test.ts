import { rmSync } from 'node:fs'
import { expect, onTestFinished, test } from 'vitest'
import { checkpointPath } from '#metegate/store/ledger/checkpoints'
import { NO_POSTGRES, storeSettings } from '../support/stores.js'
import { newLocation, openNode, sql } from './ledger-access.js'

test.skipIf(NO_POSTGRES)('a SQLite store that has no checkpoint is not left behind for an empty database', async () => {
  const postgres = await storeSettings('postgres')
  const location = { ...(await newLocation('sqlite')), secret: postgres.secret }
  onTestFinished(() => rmSync(location.state, { recursive: true }))
  const node = await openNode(location)
  await node.store.transact([], (tx) => tx.record({ event: 'note' }))
  await node.close()
  rmSync(checkpointPath(location.state))

  const switched = { ...location, ...postgres }
  await expect(openNode(switched).then((opened) => opened.close())).rejects.toThrow(/Run `metegate store move`/)
  expect(await sql(switched, "SELECT tablename FROM pg_tables WHERE schemaname = 'public'")).toEqual([])
})
