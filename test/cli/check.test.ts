import { rmSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { afterAll, expect, test } from 'vitest'
import { CLI, run, scratchDir } from '../support/gateway.js'

const dir = scratchDir()
const file = join(dir, 'metegate.yaml')
afterAll(() => rmSync(dir, { recursive: true }))

const profile = (...lines) => ['profiles:', '  job:', ...lines.map((line) => `    ${line}`), ''].join('\n')
const allowance = (flow) => profile('allow:', `  it: { ${flow} }`)

test('`check` exits 0 on a valid config, and 1 with the cause on any other', async () => {
  const check = (path) => run(process.execPath, [CLI, 'check', '--config', path])
  writeFileSync(file, allowance('urls: ["*"]'))
  expect(await check(file)).toMatchObject({ code: 0 })
  writeFileSync(file, profile('ttl: 10'))
  expect(await check(file)).toMatchObject({ code: 1, stderr: expect.stringContaining('metegate.yaml:3') })
  expect(await check(join(dir, 'absent.yaml'))).toMatchObject({
    code: 1,
    stderr: expect.stringContaining('no such file'),
  })
})
