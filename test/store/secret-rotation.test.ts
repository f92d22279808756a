import { existsSync, readFileSync, rmSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { afterAll, beforeAll, describe, expect, onTestFinished, test } from 'vitest'
import { seal, sign } from '#metegate/ledger/chain'
import { protect } from '#metegate/store/keys/protection'
import { changeRecord } from '#metegate/store/keys/rewrite'
import { deriveKeys } from '#metegate/store/keys/secret'
import { Archiver } from '#metegate/store/ledger/archiver'
import { openLedger } from '#metegate/store/open'
import { TOKENS } from '#metegate/store/tables'
import { scratchDir, startGateway } from '../support/gateway.js'
import { startOrigin } from '../support/http.js'
import { NO_POSTGRES, STORES } from '../support/stores.js'
import { configFor, locationOf, newLocation, openNode, sql, work } from './ledger-access.js'

const [OLD, NEW] = ['the secret that the store starts with', 'the secret that it is rotated to']

let origin
beforeAll(async () => {
  origin = await startOrigin()
})
afterAll(() => origin.close())

/** Runs `action` while each node issues grants and serves requests with them. Any failure among those rejects. */
async function underLoad(nodes, action) {
  let isDone = false
  const load = async (node, index) => {
    while (!isDone) await work(nodes[(index + 1) % nodes.length], await node.issue('job'), 20)
  }
  const acting = action().finally(() => {
    isDone = true
  })
  return (await Promise.all([acting, ...nodes.map(load)]))[0]
}

describe.each(STORES)('a secret in a file, on %s', (store) => {
  const nodes: Untyped[] = []
  let file
  let old
  let grant
  let auditor
  let checkpoint
  let rotated

  beforeAll(async () => {
    const config: Untyped = configFor(origin)
    if (store === 'postgres') {
      file = join(scratchDir(), 'secret')
      writeFileSync(file, `${OLD}\n`)
      config.secret = `\${file:${file}}`
    }
    nodes.push(await startGateway(config, { store }))
    if (store === 'postgres') nodes.push(await startGateway(config, { join: nodes[0] }))
    const [first] = nodes
    file ??= join(first.state, 'secret')
    old = readFileSync(file, 'utf8').trim()
    grant = await first.issue('job')
    auditor = (await first.succeed('/v1/users', { json: { name: 'ada', roles: ['auditor'] } })).token
    await work(first, grant, 20)
    checkpoint = await first.succeed('/v1/ledger/checkpoint')
    await work(first, grant, 20)
    expect(await first.cli(['ledger', 'archive', '--before', '0s'])).toMatchObject({ code: 0 })
    rotated = await underLoad(nodes, () => first.cli(['secret', 'rotate', '--json']))
  })

  afterAll(() => Promise.all(nodes.map((node) => node.close())))

  const locationWith = (secret) => ({ ...locationOf(nodes[0]), secret })
  const verify = async (secret, options?) => {
    const ledger = await openLedger(locationWith(secret))
    return ledger.verify(options).finally(ledger.close)
  }
  const current = () => readFileSync(file, 'utf8')

  test('is replaced on every node under load, and no request fails', () => {
    expect(rotated.stderr).toBe('')
    expect(JSON.parse(rotated.stdout)).toMatchObject({ nodes: nodes.length, file })
    expect(current().trim()).not.toBe(old)
    expect(existsSync(`${file}.next`)).toBe(false)
    for (const { log } of nodes) expect(log).not.toMatch(/"level":("error"|50)/)
  })

  test('old entries, checkpoints and archives verify with the new secret alone, and nothing opens with the old', async () => {
    const against = JSON.stringify(checkpoint)
    expect(await verify(current(), { against, archive: true })).toMatchObject({ ok: true, checkpointed: true })
    await expect(verify(old)).rejects.toThrow(/secret is not the one/)
  })

  test('the old secret forges no row, no checkpoint and no entry', async () => {
    const [first] = nodes
    const location = locationWith(current())
    const keys = deriveKeys(old)
    const key = TOKENS.key('forged')
    const row = protect(keys, { kind: 'authenticated' }, key, JSON.stringify({ grant: grant.id }))
    await sql(location, `INSERT INTO state (key, value) VALUES ('${key}', '${row}')`)
    expect((await first.verify()).problem).toBe('the row token/forged is not as it was written')
    await sql(location, `DELETE FROM state WHERE key = '${key}'`)

    const { heads, time } = await first.succeed('/v1/ledger/checkpoint')
    const against = JSON.stringify(sign(keys.ledger, 'checkpoint', { time, heads }))
    expect((await verify(current(), { against })).problem).toMatch(/made with another secret/)

    await first.stop()
    onTestFinished(() => first.start())
    const [head] = await sql(location, 'SELECT chain, seq, mac FROM ledger WHERE chain = 1 ORDER BY seq DESC LIMIT 1')
    const { seq, mac, body } = seal(keys.ledger, { ...head, chain: 1, seq: Number(head.seq) }, [{ event: 'note' }], 0)
    await sql(location, `INSERT INTO ledger VALUES (1, ${seq}, 1, 0, '${mac}', '${body}')`)
    expect((await verify(current())).problem).toBe(`entries 1.${seq} to 1.${seq} are not as they were written`)
    await sql(location, `DELETE FROM ledger WHERE chain = 1 AND seq = ${seq}`)
  })

  test('tokens, users and sealed keys outlast it, a second rotation without a gateway, and a restart', async () => {
    const [first] = nodes
    const [authority, { operatorToken }, between] = [readFileSync(join(first.state, 'ca.pem')), first, current()]
    await first.stop()
    expect(await first.cli(['secret', 'rotate'])).toMatchObject({ code: 0, stderr: '' })
    expect(current()).not.toBe(between)
    await first.start()
    expect([readFileSync(join(first.state, 'ca.pem')), first.operatorToken]).toEqual([authority, operatorToken])
    for (const node of nodes) {
      await work(node, grant, 1)
      expect((await node.admin('/v1/ledger', { token: auditor })).status).toBe(200)
    }
    expect((await first.admin('/v1/secret/rotate', { token: auditor, json: {} })).status).toBe(403)
    expect(await verify(current(), { against: JSON.stringify(checkpoint) })).toMatchObject({ ok: true })
  })
})

describe.each(STORES)('a secret that the config gives, on %s', (store) => {
  async function open(location) {
    const node = await openNode(location)
    let closing
    const close = () => {
      closing ??= node.close()
      return closing
    }
    onTestFinished(close)
    return { ...node, close }
  }
  async function newStore() {
    const location = { ...(await newLocation(store)), secret: OLD }
    onTestFinished(() => rmSync(location.state, { recursive: true }))
    return location
  }
  const note = (node, count = 1) =>
    node.store.transact([], (tx) => Array.from({ length: count }, () => tx.record({ event: 'note', reason: 'why' })))

  test('needs a `next_secret`, which is good for one rotation', async () => {
    const location = await newStore()
    const node = await open(location)
    expect(await node.rotation.rotate('ada')).toMatchObject({ detail: expect.stringMatching(/as `next_secret`/) })
    node.reconfigure({ ...location, next_secret: NEW })
    expect(await node.rotation.rotate('ada')).toMatchObject({ nodes: 1 })
    expect(await node.rotation.rotate('ada')).toMatchObject({ detail: expect.stringMatching(/in use already/) })
    node.reconfigure({ ...location, secret: NEW, next_secret: OLD })
    expect(await node.rotation.rotate('ada')).toMatchObject({ detail: expect.stringMatching(/or has been/) })
  })

  test('a rotation that was interrupted needs both secrets, and is finished by running it again', async () => {
    const location = { ...(await newStore()), next_secret: NEW }
    const first = await open(location)
    await first.keyring.obtain('key', () => 'kept')
    for (let commit = 0; commit < 30; commit++) await note(first, 20)
    await changeRecord(first.store, first.keychain, { outgoing: deriveKeys(OLD).id }, deriveKeys(NEW))
    await note(first)
    await first.close()
    const onlyNew = { ...location, secret: NEW, next_secret: undefined }
    await expect(openNode(onlyNew)).rejects.toThrow(/has not finished/)

    const second = await open(location)
    expect(await second.rotation.rotate('ada')).toMatchObject({ nodes: 1 })
    // The segment that is filled now has blocks under both secrets.
    for (let commit = 0; commit < 30; commit++) await note(second, 20)
    await second.close()
    const third = await open(onlyNew)
    expect(await third.keyring.obtain('key', () => 'lost')).toBe('kept')
    expect(await third.verify()).toMatchObject({ ok: true, entries: 1202 })
  })

  test('the old secret cannot rewrite the entries that it signed', async () => {
    const location = { ...(await newStore()), next_secret: NEW }
    const node = await open(location)
    await note(node)
    await node.rotation.rotate('ada')
    await node.close()
    const { mac, body } = seal(deriveKeys(OLD).ledger, { chain: 1, seq: 0, mac: '' }, [{ event: 'note' }], 0)
    await sql(location, `DELETE FROM ledger; INSERT INTO ledger VALUES (1, 1, 1, 0, '${mac}', '${body}')`)
    rmSync(join(location.state, 'checkpoint.json'))
    const ledger = await openLedger(location)
    expect((await ledger.verify().finally(ledger.close)).problem).toMatch(/chain 1 differs/)

    // Archiving signs the balances of those entries with the new secret, which must not make them pass.
    const later = await open(location)
    const archiver = await Archiver.open(later.reader, later.store, later.keychain)
    await archiver.archive({ before: Infinity, directory: location.state, takesLastBlock: true })
    expect((await later.verify()).problem).toMatch(/chain 1 differs/)
  })

  test.skipIf(store === 'sqlite' || NO_POSTGRES)('nothing changes until every node has the new secret', async () => {
    const location = await newStore()
    const first = await open({ ...location, next_secret: NEW })
    const other = { ...location, state: join(location.state, 'other') }
    const second = await open(other)
    const refused = await first.rotation.rotate('ada')
    expect(refused).toMatchObject({ detail: expect.stringMatching(/^Nothing was changed.*does not have the new/) })
    await note(second)
    second.reconfigure({ ...other, next_secret: NEW })
    expect(await first.rotation.rotate('ada')).toMatchObject({ nodes: 2 })
    await note(second)
    expect(await second.verify()).toMatchObject({ ok: true, entries: 3 })
  })
})
