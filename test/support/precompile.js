// Half of a gateway's start is spent finding and compiling modules, and the tests start hundreds of gateways.
// So the built command is joined into one script, and V8's compiled code for it is kept from one start to the next.
import { createHash } from 'node:crypto'
import { mkdirSync, renameSync, statSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { fileURLToPath, pathToFileURL } from 'node:url'
import { CLI, startGateway } from './gateway.js'
import { startOrigin } from './http.js'

/** Checkouts may share `node_modules`, so each has a file of its own. */
const CACHE = fileURLToPath(new URL('../../node_modules/.cache/metegate', import.meta.url))
const SCRIPT = join(CACHE, `${createHash('sha256').update(CLI).digest('hex').slice(0, 16)}-${process.version}.cjs`)

/** Each module keeps its own URL, and the entry loses its top-level `await`, which a script cannot have. */
const asScript = {
  name: 'as-script',
  enforce: /** @type {const} */ ('pre'),
  transform(code, id) {
    const located = code.replaceAll('import.meta.url', JSON.stringify(pathToFileURL(id).href))
    return id === CLI ? located.replace(/^try \{$[\s\S]*^\}$/m, (rest) => `(async () => {\n${rest}\n})()`) : located
  },
}

/** Makes `startGateway` use the precompiled command, in this process and in those that it starts. */
export async function precompileCommand() {
  process.env.METEGATE_TEST_PRECOMPILED = SCRIPT
  const modified = (file) => statSync(file, { throwIfNoEntry: false })?.mtimeMs ?? 0
  if (modified(`${SCRIPT}.v8`) > modified(CLI)) return
  await writeScript()
  await recordCompiledCode()
}

async function writeScript() {
  const { build } = await import('vite')
  /** @type {Untyped} */
  const { output } = await build({
    configFile: false,
    logLevel: 'error',
    plugins: [asScript],
    // These two are native, and find their own files at run time.
    ssr: { noExternal: true, external: ['better-sqlite3', 'pg-native'] },
    build: {
      ssr: CLI,
      target: 'node20',
      write: false,
      rolldownOptions: {
        output: { format: 'cjs', codeSplitting: false, comments: false, strict: true, dynamicImportInCjs: false },
      },
    },
  })
  // A script that is all ASCII is quicker to read, and half the size in memory.
  const code = output[0].code.replace(/^#!.*/, '').replace(/[\u0080-\uffff]/g, unicodeEscape)
  mkdirSync(CACHE, { recursive: true })
  writeFileSync(`${SCRIPT}.${process.pid}`, `(function (exports, require, module, __filename, __dirname) {${code}\n})`)
  renameSync(`${SCRIPT}.${process.pid}`, SCRIPT)
}

function unicodeEscape(character) {
  return `\\u${character.charCodeAt(0).toString(16).padStart(4, '0')}`
}

/** V8 compiles a function when it is first called, so the recording gateway does what most tests do. */
async function recordCompiledCode() {
  const origin = await startOrigin()
  const config = {
    apis: { origin: { url: origin.url } },
    profiles: { agent: { allow: { all: { apis: ['origin'] } } } },
  }
  const gateway = await startGateway(config, { env: { METEGATE_TEST_RECORD_CODE: '1' } })
  const { token, id } = await gateway.issue('agent')
  await gateway.send('/api/origin/', { token })
  await gateway.revoke(id)
  await gateway.ledger()
  await gateway.close()
  origin.close()
}
