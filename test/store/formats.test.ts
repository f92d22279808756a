import { copyFileSync, mkdirSync, readdirSync, readFileSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { gunzipSync } from 'node:zlib'
import { expect, onTestFinished, test } from 'vitest'
import { prepareGateway } from '../support/gateway.js'
import { STORES } from '../support/stores.js'

/** A store of each format is kept from the time that the format is released. */
const formats = readdirSync(join(import.meta.dirname, 'formats'))
  .map(Number)
  .filter(Number.isInteger)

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
    await gateway.start()
    onTestFinished(() => gateway.close())

    expect(await gateway.verify()).toMatchObject({ ok: true, checkpointed: true, entries: entries + 1, grants: 3 })
    expect(await gateway.ledger({ agent: 'helper', event: 'draw' })).toHaveLength(600)
    expect((await gateway.ledger({ grant: parent.id })).at(-1)).toMatchObject({ event: 'settle', outcome: 'unknown' })
    const { allowances, limits } = (await gateway.admin(`/v1/grants/${parent.id}`, { token: auditor })).json
    expect(limits.used).toMatchObject({ calls: 603, writes: 1, usd: '19.99' })
    expect(allowances.look.remaining.calls).toBe(599)
    expect((await gateway.send('/v1/grant', { token: child.token })).code).toBe('revoked')
    expect(JSON.parse((await gateway.cli(['contracts', 'barred', '--json'])).stdout)).toHaveLength(1)
  },
)
