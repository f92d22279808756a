// Installs the package as users do, outside the checkout, and uses it: `npm run test:install [-- checkout|pack|git]`.
// It tests the Node and the npm that run it. It is not part of `npm test`, since each install may compile SQLite.
import assert from 'node:assert/strict'
import { execFileSync } from 'node:child_process'
import { mkdirSync, readdirSync, writeFileSync } from 'node:fs'
import { dirname, join } from 'node:path'
import { fileURLToPath, pathToFileURL } from 'node:url'
import { Project } from '../cli/project.js'
import { startOrigin } from '../support/http.js'

const checkout = fileURLToPath(new URL('../..', import.meta.url))
const PATH = `${dirname(process.execPath)}:${process.env.PATH}`

/** Runs the npm that started this script, so that each version of npm can be checked in turn. */
function npm(args, cwd, env) {
  return execFileSync(process.execPath, [process.env.npm_execpath, ...args, '--loglevel=error'], {
    cwd,
    env: { ...process.env, PATH, ...env },
    encoding: 'utf8',
    stdio: ['ignore', 'pipe', 'inherit'],
  })
}

function clone(directory) {
  execFileSync('git', ['clone', '--quiet', checkout, directory])
}

/** Each way installs as the manual says, from `source` into `prefix`, and gives the directory that has the command. */
const WAYS = {
  checkout(source, prefix) {
    clone(source)
    npm(['ci'], source)
    assert.match(npm(['start'], source), /The ledger verifies/)
    npm(['link'], source, { npm_config_prefix: prefix })
    return join(prefix, 'bin')
  },
  pack(source, prefix) {
    npm(['pack', '--pack-destination', source], checkout)
    const packed = join(source, readdirSync(source)[0])
    npm(['install', '--global', '--allow-scripts=better-sqlite3', packed], source, { npm_config_prefix: prefix })
    return join(prefix, 'bin')
  },
  git(source, prefix) {
    clone(source)
    writeFileSync(join(prefix, 'package.json'), '{}')
    npm(['pkg', 'set', '--json', 'allowScripts.better-sqlite3=true'], prefix)
    npm(['install', '--allow-git=root', `git+${pathToFileURL(source)}`], prefix)
    return join(prefix, 'node_modules', '.bin')
  },
}

async function check(kind) {
  const project = new Project(undefined, { PATH })
  const origin = await startOrigin((req, res) => res.end(req.url === '/page' ? 'a page' : ''))
  const [source, prefix] = ['source', 'installed'].map((name) => join(project.root, name))
  let bin
  const metegate = async (...args) => {
    const { code, stdout, stderr } = await project.spawn(join(bin, 'metegate'), args).done
    assert.equal(code, 0, `metegate ${args[0]} failed:\n${stderr}`)
    return stdout
  }
  try {
    for (const path of [source, prefix]) mkdirSync(path)
    bin = WAYS[kind](source, prefix)
    assert.match(await metegate('init'), /Wrote metegate.yaml/)
    const hosts = `egress:\n  hosts: { "${origin.host}": { private: true } }`
    project.write(
      'metegate.yaml',
      `${project.read('metegate.yaml').replace('egress:', hosts)}listen: { gateway: 0, admin: 0 }\n`,
    )
    const agent = `fetch('${origin.url}/page').then(async (reply) => console.log(process.version, await reply.text()))`
    assert.equal(await metegate('run', '--', 'node', '-e', agent), `${process.version} a page\n`)
    assert.match(await metegate('demo'), /The ledger verifies/)
    console.log(`Node ${process.version}, npm ${npm(['--version']).trim()}, from ${kind}: init, run and demo work.`)
  } finally {
    origin.close()
    await project.close()
  }
}

const asked = process.argv.slice(2)
for (const kind of asked.length > 0 ? asked : Object.keys(WAYS)) await check(kind)
