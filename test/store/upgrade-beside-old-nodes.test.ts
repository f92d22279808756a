import { rmSync } from 'node:fs'
import { expect, onTestFinished, test } from 'vitest'
import { migrationsFrom } from '#metegate/store/schema'
import { NO_POSTGRES } from '../support/stores.js'
import { newLocation, openNode, sql } from './ledger-access.js'

/** A node of 0.1.0 makes no commit unless this statement gives it a row. */
const OLD_FENCE = `SELECT FROM chains WHERE chain = 1 AND owner = 'old' FOR SHARE`

test.skipIf(NO_POSTGRES)(
  'a store is not upgraded under a node of 0.1.0, and one that stalled cannot commit',
  async () => {
    const location = await newLocation('postgres')
    onTestFinished(() => rmSync(location.state, { recursive: true }))
    const [format1] = migrationsFrom(0, { integer: 'BIGINT', bytes: 'BYTEA', key: 'TEXT COLLATE "C"' })
    await sql(
      location,
      `${format1}; CREATE TABLE store_format AS SELECT 1 AS format;
    INSERT INTO chains VALUES (1, 'old', ${Date.now() + 3_600_000})`,
    )
    await expect(openNode(location).then((node) => node.close())).rejects.toThrow(/1 node of an older version/)
    expect(await sql(location, 'SELECT format FROM store_format')).toEqual([{ format: 1 }])
    expect(await sql(location, OLD_FENCE)).toHaveLength(1)

    await sql(location, 'UPDATE chains SET lease_until = 1')
    await (await openNode(location)).close()
    await expect(sql(location, OLD_FENCE)).rejects.toThrow(/"owner" does not exist/)
  },
)
