import { chmodSync, mkdirSync, rmSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { expect, onTestFinished, test } from 'vitest'
import { acceptChange } from '#metegate/config/review'
import { ConfigSource } from '#metegate/config/source'
import { scanForSecrets } from '#metegate/sandbox/secret-scan'
import { scratchDir } from '../support/gateway.js'
import { partial } from '../support/narrow.js'

function scratch(): string {
  const dir = scratchDir()
  onTestFinished(() => rmSync(dir, { recursive: true }))
  return dir
}

test('a fault in blanking a file stops the search for secrets, and a missing file does not', () => {
  const dir = scratch()
  writeFileSync(join(dir, '.env'), 'KEY=value')
  const secrets = {
    blank() {
      throw new Error('a bug')
    },
  }
  expect(scanForSecrets([], [join(dir, 'missing')], partial(secrets)).blanked.size).toBe(0)
  expect(() => scanForSecrets([], [join(dir, '.env')], partial(secrets))).toThrow('a bug')
})

test('the search for secrets reports the directories and files that their modes keep it out of', () => {
  const dir = scratch()
  const modes = { 'not-listed': 0o111, 'not-entered': 0o444, '.env': 0o000 }
  for (const name of ['not-listed', 'not-entered', 'open']) mkdirSync(join(dir, name))
  writeFileSync(join(dir, '.env'), 'KEY=value')
  for (const [name, mode] of Object.entries({ ...modes, '.': 0o755 })) chmodSync(join(dir, name), mode)
  // No mode keeps root out, so root searches as the user `nobody`.
  const user = process.geteuid()
  process.seteuid(user || 65534)
  try {
    const { unsearched } = scanForSecrets([dir], [], partial({ blank: () => undefined }))
    expect(new Set(unsearched)).toEqual(new Set(Object.keys(modes).map((name) => join(dir, name))))
  } finally {
    process.seteuid(user)
    for (const name of Object.keys(modes)) chmodSync(join(dir, name), 0o700)
  }
})

test("a run's copy of the config that cannot be read is not taken for one that is gone", () => {
  const dir = scratch()
  mkdirSync(join(dir, 'state/runs/1.yaml'), { recursive: true })
  const source = new ConfigSource(join(dir, 'metegate.yaml'), { HOME: dir, XDG_STATE_HOME: dir }, 'state: state')
  expect(() => acceptChange(source)).toThrow(/EISDIR/)
})
