import { readdirSync, readFileSync } from 'node:fs'
import { expect, test } from 'vitest'
import { run } from '../support/gateway.js'

test('the SDK loads nothing but its own files and Node', () => {
  const sources = readdirSync('dist/client').filter((file) => file.endsWith('.js'))
  const imports = sources.flatMap(
    (file) => readFileSync(`dist/client/${file}`, 'utf8').match(/(?<=from |import\()'[^']+'/g) ?? [],
  )
  expect(imports.length).toBeGreaterThan(10)
  expect(imports.filter((name) => !/^'(\.\/|node:)/.test(name))).toEqual([])
})

test('its types narrow refusals, and demand a handler that chooses', async () => {
  const options = '--ignoreConfig --noEmit --strict --skipLibCheck --module nodenext --target es2023 --types node'
  expect(await run('node_modules/.bin/tsc', [...options.split(' '), 'test/client/types.ts'])).toMatchObject({
    code: 0,
    stdout: '',
  })
})
