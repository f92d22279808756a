import { execFileSync } from 'node:child_process'
import { expect, test } from 'vitest'
import { CLI } from '../support/gateway.js'

test('a command that was linked still starts after a new build', () => {
  expect(execFileSync(CLI, ['--version'], { encoding: 'utf8' })).toMatch(/^\d+\.\d+\.\d+/)
})
