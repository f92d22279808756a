import { readFileSync } from 'node:fs'
import { expect, test } from 'vitest'
import { prepareGateway } from '../support/gateway.js'

const read = (file) => JSON.parse(readFileSync(file, 'utf8'))

test('npm 12 is told of each install script, and runs only that of the SQLite driver', () => {
  const scripted = Object.entries<{ hasInstallScript?: boolean; optional?: boolean }>(
    read('package-lock.json').packages,
  )
    .filter(([, { hasInstallScript, optional }]) => hasInstallScript && !optional)
    .map(([path]) => path.split('node_modules/').at(-1))
  expect(scripted).toContain('better-sqlite3')
  const verdicts = scripted.map((name) => [name, name === 'better-sqlite3'])
  expect(read('package.json').allowScripts).toEqual(Object.fromEntries(verdicts))
})

test('a gateway whose SQLite driver cannot be loaded says how to build it', async () => {
  const gateway = await prepareGateway({})
  const { code, stderr } = await gateway.cli(['serve'], { NODE_OPTIONS: '--no-addons' })
  expect(code).toBe(1)
  expect(stderr).toMatch(/^The SQLite driver could not be loaded: .*\n.*--allow-scripts=better-sqlite3/)
})
