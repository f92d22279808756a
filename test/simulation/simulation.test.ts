import { cpSync, readFileSync, rmSync, symlinkSync, writeFileSync } from 'node:fs'
import { join, resolve } from 'node:path'
import { expect, onTestFinished, test } from 'vitest'
import { run, scratchDir } from '../support/gateway.js'
import { FULL_LOAD } from '../support/load.js'
import { simulate } from './simulate.js'

test('the gate agrees with an independent model through issues, draws, approvals, renewals and crashes', async () => {
  const tally = await simulate({ seed: 7, steps: 8000, crashEvery: 800 })
  const reached = [
    'refund: drawn',
    'refund: exhausted',
    'purge: approval_required',
    'look: rate_limited',
    'renewed',
    'top-up after a refill',
    'top-up in a later window',
    ...['cents', 'tokens'].flatMap((unit) => ['below', 'at', 'above'].map((how) => `${unit} settled ${how}`)),
    ...['after a refill', 'in a later window', 'by a child'].flatMap((when) => [
      `settled below ${when}`,
      `settled above ${when}`,
    ]),
    'think: exhausted',
    'think: budget_held',
    'reservation lost in a crash',
    'deny',
    'crash',
  ]
  expect(Object.keys(tally)).toEqual(expect.arrayContaining(reached))
}, 180_000)

if (FULL_LOAD)
  test.each([
    ['an approval is not consumed', 'gate/draw-step.js', 'consume(tx, attested.approval)', 'undefined'],
    ["ancestors' meters are skipped", 'gate/check.js', 'metersAlong(lineage)', 'metersAlong(lineage.slice(0, 1))'],
    [
      'a meter forgets the call in hand',
      'grants/meters/meter.js',
      'add(usage.used[unit], wanted)',
      '(usage.used[unit] ?? 0)',
    ],
    [
      'all that is unused returns to the last period',
      'ledger/reservations.js',
      'refunds.push(reservationAt(reservation, unused))',
      'refunds.push(reservationAt(reservations.at(-1), unused))',
    ],
    ['usage above a reservation is free', 'ledger/reservations.js', 'exceeds(amount, 0)))', 'false))'],
  ])(
    'the simulation catches a gate in which %s',
    async (_, file, right, wrong) => {
      const dir = scratchDir()
      onTestFinished(() => rmSync(dir, { recursive: true }))
      for (const path of ['dist', 'package.json', 'test/simulation', 'test/support'])
        cpSync(path, join(dir, path), { recursive: true })
      symlinkSync(resolve('node_modules'), join(dir, 'node_modules'))
      const source = readFileSync(join('dist', file), 'utf8')
      expect(source).toContain(right)
      writeFileSync(join(dir, 'dist', file), source.replace(right, wrong))

      const { code, stderr } = await run(process.execPath, [join(dir, 'test/simulation/main.js'), '--steps', '20000'])
      expect(code).toBe(1)
      expect(stderr).toMatch(/seed 1, step \d+/)
    },
    180_000,
  )
