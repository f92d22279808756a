import { mkdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { expect, onTestFinished, test } from 'vitest'
import { run, scratchDir } from '../support/gateway.js'

test('`prepare`, which `npm link metegate` runs, builds a checkout and leaves an installed package alone', async () => {
  const cwd = scratchDir()
  onTestFinished(() => rmSync(cwd, { recursive: true }))
  const { prepare } = JSON.parse(readFileSync(new URL('../../package.json', import.meta.url), 'utf8')).scripts
  writeFileSync(join(cwd, 'package.json'), JSON.stringify({ scripts: { prepare, build: 'echo built' } }))
  const runPrepare = () => run('npm', ['run', '--silent', '--no-update-notifier', 'prepare'], { cwd })
  expect(await runPrepare()).toMatchObject({ code: 0, stdout: '' })
  mkdirSync(join(cwd, 'src'))
  expect(await runPrepare()).toMatchObject({ code: 0, stdout: 'built\n' })
})
