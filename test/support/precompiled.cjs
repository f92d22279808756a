// Runs the command from the script and the compiled code that `precompile.js` keeps.
const { readFileSync, renameSync, writeFileSync } = require('node:fs')
const { createRequire } = require('node:module')
const { dirname, join } = require('node:path')
const v8 = require('node:v8')
const { Script } = require('node:vm')
const { OPTIMISE_LATE } = require('./v8-flags.cjs')

const CLI = join(__dirname, '../../dist/cli/main.js')
const file = process.env.METEGATE_TEST_PRECOMPILED
const compiled = `${file}.v8`
const recording = process.env.METEGATE_TEST_RECORD_CODE !== undefined

const script = new Script(readFileSync(file, 'latin1'), {
  filename: file,
  cachedData: recording ? undefined : readFileSync(compiled),
})
if (recording) {
  // V8 accepts compiled code only under the flags with which it was recorded, so they must stay as they are at a start.
  v8.setFlagsFromString = () => undefined
  process.on('exit', () => {
    writeFileSync(`${compiled}.${process.pid}`, script.createCachedData())
    renameSync(`${compiled}.${process.pid}`, compiled)
  })
} else {
  // The flag is set when the gateway sets its own, since V8 would reject all compiled code if it came any earlier.
  const { setFlagsFromString } = v8
  v8.setFlagsFromString = (flags) => setFlagsFromString([flags, ...OPTIMISE_LATE].join(' '))
}
script.runInThisContext()({}, createRequire(CLI), {}, CLI, dirname(CLI))
