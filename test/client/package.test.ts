import { readFileSync } from 'node:fs'
import { dirname, join } from 'node:path'
import { expect, test } from 'vitest'
import { run } from '../support/gateway.js'

test('the SDK loads nothing but its own files and Node', () => {
  const loaded = new Set(['dist/client/index.js'])
  const imports = []
  // A set's iterator also visits the files that are added along the way.
  for (const file of loaded) {
    for (const [, name] of readFileSync(file, 'utf8').matchAll(/(?:from |import\(|^import )'([^']+)'/gm)) {
      imports.push(name)
      if (name.startsWith('.')) loaded.add(join(dirname(file), name))
    }
  }
  expect(imports.length).toBeGreaterThan(10)
  expect(imports.filter((name) => !/^(\.|node:)/.test(name))).toEqual([])
})

test('its types narrow refusals, and demand a handler that chooses', async () => {
  const options = '--ignoreConfig --noEmit --strict --skipLibCheck --module nodenext --target es2023 --types node'
  expect(await run('node_modules/.bin/tsc', [...options.split(' '), 'test/client/types.ts'])).toMatchObject({
    code: 0,
    stdout: '',
  })
})
