import { copyFileSync, mkdirSync, readdirSync, readFileSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { gunzipSync } from 'node:zlib'
import { expect, onTestFinished, test } from 'vitest'
import { prepareGateway } from '../support/gateway.js'
import { STORES } from '../support/stores.js'
import { locationOf, sql } from './ledger-access.js'

/** A store of each format is kept from the time that the format is released. */
const formats = readdirSync(join(import.meta.dirname, 'formats'))
  .map(Number)
  .filter(Number.isInteger)

/** What each format's store has used. That of format 2 also made a model call, and 20 calls at once. */
const USAGE = {
  1: { used: { calls: 603, writes: 1, usd: '19.99' }, looksLeft: 599 },
  2: { used: { calls: 624, writes: 1, usd: '19.9975' }, looksLeft: 579 },
}

test.each(formats.flatMap((format) => STORES.map((store) => [format, store])))(
  'a store written in format %i opens whole and verifies, on %s',
  async (format, store) => {
    const kept = join(import.meta.dirname, 'formats', String(format))
    const { config, entries, auditor, parent, child } = JSON.parse(readFileSync(join(kept, 'facts.json'), 'utf8'))
    const gateway = await prepareGateway(config, { store })
    mkdirSync(gateway.state)
    writeFileSync(join(gateway.state, 'metegate.db'), gunzipSync(readFileSync(join(kept, 'metegate.db.gz'))))
    copyFileSync(join(kept, 'checkpoint.json.txt'), join(gateway.state, 'checkpoint.json'))
    if (store === 'postgres') expect(await gateway.cli(['store', 'move'])).toMatchObject({ code: 0 })
    const location = locationOf(gateway)
    const macs = () => sql(location, `SELECT mac, body FROM ledger WHERE seq <= ${entries} ORDER BY seq`)
    const before = await macs()
    const [canary] = await sql(location, `SELECT value FROM state WHERE key = 'sealed/canary'`)
    expect((await gateway.cli(['ledger', 'verify'])).code).toBe(0)
    if (format === 1) {
      expect((await gateway.cli(['ledger', 'archive', '--before', '0s'])).stderr).toMatch(/not been upgraded/)
      expect(readdirSync(gateway.state)).not.toContain('archive')
    }
    await gateway.start()
    onTestFinished(() => gateway.close())

    expect(await gateway.verify()).toMatchObject({ ok: true, checkpointed: true, entries: entries + 1, grants: 3 })
    expect(await gateway.ledger({ agent: 'helper', event: 'draw' })).toHaveLength(600)
    expect((await gateway.ledger({ grant: parent.id })).at(-1)).toMatchObject({ event: 'settle', outcome: 'unknown' })
    const { allowances, limits } = (await gateway.admin(`/v1/grants/${parent.id}`, { token: auditor })).json
    expect(limits.used).toMatchObject(USAGE[format].used)
    expect(allowances.look.remaining.calls).toBe(USAGE[format].looksLeft)
    expect((await gateway.send('/v1/grant', { token: child.token })).code).toBe('revoked')
    expect(JSON.parse((await gateway.cli(['contracts', 'barred', '--json'])).stdout)).toHaveLength(1)
    expect(await macs()).toEqual(before)

    if (format !== 1) {
      expect(await gateway.ledger({ event: 'note' })).toContainEqual(
        expect.objectContaining({ action: 'secret_rotated' }),
      )
      expect(allowances.think.used).toMatchObject({ usd: '0.0075', tokens: 1100 })
      return
    }

    // The upgrade signs rows on trust, so it must not be made to run again.
    await gateway.stop()
    await sql(location, `UPDATE state SET value = '${canary.value}' WHERE key = 'sealed/canary'`)
    await expect(gateway.start()).rejects.toThrow(/has seen them upgraded/)
  },
)
