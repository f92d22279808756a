import { spawn, spawnSync } from 'node:child_process'
import { once } from 'node:events'
import { rmSync, statfsSync, statSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { afterAll, beforeAll, describe, expect, onTestFinished, test } from 'vitest'
import { prepareGateway, scratchDir, startGateway } from '../support/gateway.js'
import { eventually } from '../support/http.js'
import { FULL_LOAD } from '../support/load.js'
import { lacks } from '../support/programs.js'
import { audit, configFor, countingOrigin, hold, Load, pathFor, ROUNDS, TIMEOUT } from './rig.js'

const KILLS = FULL_LOAD ? 20 : 3
const DISK_BYTES = 96 * 2 ** 20
const BALLAST_BYTES = 2 * 2 ** 20
const MOUNT = ['--user', '--map-root-user', '--mount', 'sh', '-c']
const canMount = spawnSync('unshare', [...MOUNT, 'mount -t tmpfs none "$0"', import.meta.dirname]).status === 0

let origin
beforeAll(async () => {
  origin = await countingOrigin()
})
afterAll(() => origin.close())

test(`SIGKILL under load, ${KILLS} times over, loses nothing and leaks no slot`, TIMEOUT, async () => {
  const gateway = await startGateway(configFor(origin))
  onTestFinished(() => gateway.close())
  const grants = [await gateway.issue('ample'), await gateway.issue('ample')]
  const load = new Load([gateway], grants)
  for (let kill = 0; kill < KILLS; kill++) {
    await load.served([gateway])
    await hold(gateway, grants[0])
    await gateway.stop('SIGKILL')
    await gateway.start()
  }
  await load.served([gateway])
  await load.stop()
  const held = (await audit(gateway, origin, grants)).filter(({ target }) => target.includes('/hold/'))
  expect(held.map(({ outcome }) => outcome)).toEqual(Array(KILLS).fill('unknown'))
})

describe.skipIf(lacks(canMount, 'util-linux, on Linux with user namespaces'))('on a small disk', TIMEOUT, () => {
  let holder
  let gateway
  let disk
  const mountPoint = scratchDir()

  // The disk is a tmpfs in a namespace of its own, and goes when the process that holds it does.
  beforeAll(async () => {
    const script = `mount -t tmpfs -o size=${DISK_BYTES} none "$0" && echo && read _`
    holder = spawn('unshare', [...MOUNT, script, mountPoint])
    await once(holder.stdout, 'data')
    disk = `/proc/${holder.pid}/root${mountPoint}`
    const prefix = ['nsenter', `--target=${holder.pid}`, '--user', '--mount', '--preserve-credentials']
    gateway = await prepareGateway(configFor(origin, { state: join(mountPoint, 'state') }), { prefix })
    gateway.state = join(disk, 'state')
    await gateway.start()
  })

  afterAll(async () => {
    await gateway?.close()
    holder.stdin.end()
    rmSync(mountPoint, { recursive: true })
  })

  const ballast = () => statSync(join(gateway.state, 'ballast'), { throwIfNoEntry: false })?.size

  /** Takes all the space but `spare` bytes. Gives what frees it. */
  function fill(name, spare) {
    const { bavail, blocks, bsize } = statfsSync(disk)
    expect(blocks * bsize).toBe(DISK_BYTES)
    try {
      writeFileSync(join(disk, name), Buffer.alloc(spare === 0 ? DISK_BYTES : bavail * bsize - spare))
    } catch (error) {
      expect(error.code).toBe('ENOSPC')
    }
    return () => rmSync(join(disk, name))
  }

  test.each([
    ['low', 2 * 2 ** 20],
    ['full', 0],
  ])('when it is %s, draws are refused and revocations taken, until there is room again', async (_, spare) => {
    const grants = [await gateway.issue('ample')]
    const load = new Load([gateway], grants)
    for (let round = 0; round < ROUNDS; round++) {
      const doomed = await gateway.issue('ample')
      const { ended } = await hold(gateway, doomed)
      await load.served([gateway])
      await eventually(() => ballast() === BALLAST_BYTES)
      const free = fill('filler', spare)
      await load.refused([gateway], 'store_unavailable')
      expect((await gateway.admin('/readyz')).status).toBe(503)
      await gateway.revoke(doomed.id)
      await ended
      free()
      await load.served([gateway])
      expect((await gateway.send(pathFor(doomed), { token: doomed.token })).code).toBe('revoked')
    }
    await load.stop()
    await audit(gateway, origin, grants)
  })

  test('a revocation that needs more of a full disk gets the ballast', async () => {
    // After a start the write-ahead log is new, so that each commit needs more of the disk.
    await gateway.stop()
    await gateway.start()
    const grant = await gateway.issue('ample')
    await eventually(() => ballast() === BALLAST_BYTES)
    const free = fill('filler', 0)
    await gateway.revoke(grant.id)
    expect(ballast()).toBeLessThan(BALLAST_BYTES)
    await gateway.stop('SIGKILL')
    free()
    await gateway.start()
    expect((await gateway.budget(grant.id)).status).toBe('revoked')
  })

  test('when commits fail for want of space, nothing passes unrecorded, and service resumes', async () => {
    await gateway.stop()
    await gateway.start()
    const grants = [await gateway.issue('ample')]
    const streams = await Promise.all([1, 2, 3].map(() => hold(gateway, grants[0])))
    const logged = gateway.log.length
    gateway.process.kill('SIGSTOP')
    rmSync(join(gateway.state, 'ballast'), { force: true })
    const free = fill('filler', 0)
    const load = new Load([gateway], grants)
    for (const { response } of streams) response.destroy()
    gateway.process.kill('SIGCONT')
    await eventually(() => gateway.log.includes('a commit failed', logged))
    await load.refused([gateway], 'store_unavailable')
    free()
    await load.served([gateway])
    await load.stop()
    const held = (await audit(gateway, origin, grants)).filter(({ target }) => target.includes('/hold/'))
    expect(held.map(({ outcome }) => outcome)).toEqual(['cut', 'cut', 'cut'])
  })
})
