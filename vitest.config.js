import { readdirSync, readFileSync } from 'node:fs'
import { fileURLToPath } from 'node:url'
import { defineConfig } from 'vitest/config'
import { FULL_LOAD } from './test/support/load.js'
import { OPTIMISE_LATE } from './test/support/v8-flags.cjs'

const SOURCE = fileURLToPath(new URL('src', import.meta.url))
const UNIT_TESTS = 'test/**/*.unit.test.ts'

/** Tests spend much of their time waiting for timers and child processes, so it takes this many to fill two cores. */
const WORKERS = 6

const everyProject = {
  testTimeout: 60_000,
  hookTimeout: 60_000,
  env: { METEGATE_TEST_DECLARED_KEYS: '1' },
  // A worker runs file after file, so that it loads the gateway's modules only once.
  isolate: false,
  execArgv: FULL_LOAD ? [] : OPTIMISE_LATE,
  setupFiles: 'test/support/restore-globals.js',
}

/** The fault tests, and each test file that asks whether it runs at full load. */
function loadTests() {
  const files = readdirSync('test', { recursive: true }).map((file) => `test/${file}`)
  const asksForLoad = (file) => file.endsWith('.test.ts') && readFileSync(file, 'utf8').includes('support/load.js')
  return ['test/faults/*.test.ts', ...files.filter(asksForLoad)]
}

/** Pure tests run on the source, with no build and no database. */
const unit = {
  resolve: { alias: [{ find: /^#metegate\/(.*)/, replacement: `${SOURCE}/$1.ts` }] },
  test: { ...everyProject, name: 'unit', include: [UNIT_TESTS] },
}

/** The other tests import the build (as `#metegate/...`), so they run what ships, worker threads included. */
const integration = {
  test: {
    ...everyProject,
    name: 'integration',
    include: FULL_LOAD ? loadTests() : ['test/**/*.test.ts'],
    exclude: [UNIT_TESTS],
    globalSetup: 'test/support/setup.js',
    server: { deps: { external: [/\/dist\//] } },
  },
}

export default defineConfig({
  test: { maxWorkers: WORKERS, projects: FULL_LOAD ? [integration] : [unit, integration] },
})
