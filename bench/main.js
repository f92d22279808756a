// npm run bench -- [SUITE...] [--seconds N] [--rounds N]. A suite is a file bench/NAME.suite.js.
import { readdirSync } from 'node:fs'
import { cpus } from 'node:os'
import { parseArgs } from 'node:util'
import { Bench } from './harness.js'

const options = { seconds: { type: 'string', default: '5' }, rounds: { type: 'string', default: '3' } }
const { values, positionals } = parseArgs({ options, allowPositionals: true })
const all = readdirSync(import.meta.dirname).flatMap((file) => /^(.*)\.suite\.js$/.exec(file)?.[1] ?? [])
const unknown = positionals.find((name) => !all.includes(name))
if (unknown !== undefined) throw new Error(`There is no suite "${unknown}". There are: ${all.join(', ')}.`)

console.log(`Node ${process.version} on ${cpus()[0].model}; medians of ${values.rounds} runs of ${values.seconds} s.`)
for (const name of positionals.length > 0 ? positionals : all) {
  const bench = new Bench({ seconds: Number(values.seconds), rounds: Number(values.rounds) })
  try {
    await (await import(`./${name}.suite.js`)).default(bench)
  } catch (error) {
    console.error(`\n${name}: ${error.message}`)
    process.exitCode = 1
  } finally {
    await bench.close()
  }
}
