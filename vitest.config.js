import { defineConfig } from 'vitest/config'

export default defineConfig({
  test: {
    include: ['test/**/*.test.ts'],
    globalSetup: 'test/support/setup.js',
    testTimeout: 60_000,
    hookTimeout: 60_000,
    maxWorkers: 3,
    // Tests import the build (as `#metegate/...`), so they run what ships, worker threads included.
    server: { deps: { external: [/\/dist\//] } },
  },
})
