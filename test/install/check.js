// Installs the package as users do, outside the checkout, and uses it: `npm run test:install [-- pack|git]`.
// It tests the Node that runs it. It is not part of `npm test`, since each install may compile SQLite for minutes.
import assert from 'node:assert/strict'
import { execFileSync } from 'node:child_process'
import { mkdirSync, readdirSync } from 'node:fs'
import { dirname, join } from 'node:path'
import { fileURLToPath, pathToFileURL } from 'node:url'
import { Project } from '../cli/project.js'
import { startOrigin } from '../support/http.js'

const checkout = fileURLToPath(new URL('../..', import.meta.url))
const PATH = `${dirname(process.execPath)}:${process.env.PATH}`

function npm(args, cwd) {
  execFileSync('npm', [...args, '--loglevel=error'], {
    cwd,
    env: { ...process.env, PATH },
    stdio: ['ignore', 'ignore', 'inherit'],
  })
}

const SOURCES = {
  pack(directory) {
    npm(['pack', '--pack-destination', directory], checkout)
    return join(directory, readdirSync(directory)[0])
  },
  /** What is committed. */
  git(directory) {
    execFileSync('git', ['clone', '--quiet', checkout, directory])
    return `git+${pathToFileURL(directory)}`
  },
}

async function check(kind) {
  const project = new Project(undefined, { PATH })
  const origin = await startOrigin((req, res) => res.end(req.url === '/page' ? 'a page' : ''))
  const [source, prefix] = ['source', 'installed'].map((name) => join(project.root, name))
  const metegate = async (...args) => {
    const { code, stdout, stderr } = await project.spawn(join(prefix, 'node_modules', '.bin', 'metegate'), args).done
    assert.equal(code, 0, `metegate ${args[0]} failed:\n${stderr}`)
    return stdout
  }
  try {
    for (const path of [source, prefix]) mkdirSync(path)
    npm(['install', '--prefix', prefix, SOURCES[kind](source)], prefix)
    assert.match(await metegate('init'), /Wrote metegate.yaml/)
    const hosts = `egress:\n  hosts: { "${origin.host}": { private: true } }`
    project.write(
      'metegate.yaml',
      `${project.read('metegate.yaml').replace('egress:', hosts)}listen: { gateway: 0, admin: 0 }\n`,
    )
    const agent = `fetch('${origin.url}/page').then(async (reply) => console.log(process.version, await reply.text()))`
    assert.equal(await metegate('run', '--', 'node', '-e', agent), `${process.version} a page\n`)
    assert.match(await metegate('demo'), /The ledger verifies/)
    console.log(`Node ${process.version}, from ${kind}: init, run and demo work.`)
  } finally {
    origin.close()
    await project.close()
  }
}

const asked = process.argv.slice(2)
for (const kind of asked.length > 0 ? asked : Object.keys(SOURCES)) await check(kind)
