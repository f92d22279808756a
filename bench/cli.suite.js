// How long the command takes to answer `--help`, and what `run` adds to an agent with a gateway up.
import { join } from 'node:path'
import { CLI, run } from '../test/support/gateway.js'
import { median } from './harness.js'

const RUNS_PER_ROUND = 7
const PROJECT = join(import.meta.dirname, '..')

export default async function cli(bench) {
  bench.program('bwrap')
  const gateway = await bench.gateway(
    {
      apis: { shop: { url: 'http://127.0.0.1:1', headers: { authorization: 'Bearer ${SHOP_KEY}' } } },
      profiles: { job: { allow: { all: { apis: ['shop'] } } } },
    },
    { env: { SHOP_KEY: crypto.randomUUID() } },
  )
  const time = async (cwd, command) => {
    const [file, ...args] = command
    const times = []
    while (times.length < RUNS_PER_ROUND * bench.rounds) {
      const start = performance.now()
      const { code, stderr } = await run(file, args, { cwd })
      if (code !== 0) throw new Error(stderr)
      times.push(performance.now() - start)
    }
    return median(times)
  }
  const metegate = [process.execPath, CLI, '--config', gateway.file]
  const agent = await time(bench.dir, ['true'])
  const rows = [
    ['node, doing nothing', await time(bench.dir, [process.execPath, '-e', ''])],
    ['--help', await time(bench.dir, [...metegate, '--help'])],
    ['run adds, in an empty directory', (await time(bench.dir, [...metegate, 'run', '--', 'true'])) - agent],
    ['run adds, in this checkout', (await time(PROJECT, [...metegate, 'run', '--', 'true'])) - agent],
    ['run --unconfined adds', (await time(bench.dir, [...metegate, 'run', '--unconfined', '--', 'true'])) - agent],
  ]
  console.log('\nThe command line\n\n| What | ms |\n| --- | --- |')
  for (const [name, ms] of rows) console.log(`| ${name} | ${ms.toFixed(0)} |`)
}
