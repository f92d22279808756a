// A real PostgreSQL server on loopback, in a directory of its own.
import { execFile, execFileSync, spawn } from 'node:child_process'
import { randomBytes } from 'node:crypto'
import { once } from 'node:events'
import { chownSync, existsSync, mkdtempSync, readdirSync, realpathSync, rmSync } from 'node:fs'
import { tmpdir } from 'node:os'
import { dirname, join } from 'node:path'
import { promisify } from 'node:util'
import pg from 'pg'
import { eventually, freePort } from './http.js'
import { findProgram } from './programs.js'

const DEBIAN = '/usr/lib/postgresql'
const versions = existsSync(DEBIAN) ? readdirSync(DEBIAN).sort((a, b) => Number(b) - Number(a)) : []

/** Undefined if PostgreSQL is not installed. */
export const INITDB = findProgram(
  'initdb',
  versions.map((version) => join(DEBIAN, version, 'bin')),
)

/**
 * Runs one statement, or several without values, on a connection of its own.
 * @returns {Promise<Untyped[]>} The rows.
 */
export async function query(url, text, values) {
  const client = new pg.Client({ connectionString: url }).on('error', () => undefined)
  await client.connect()
  try {
    return (await client.query(text, values)).rows
  } finally {
    await client.end()
  }
}

/** Gives the URL of a new, empty database on the server of `url`. */
export async function createDatabase(url) {
  const name = `test_${randomBytes(8).toString('hex')}`
  await query(url, `CREATE DATABASE ${name}`)
  return new URL(name, url).href
}

/** `settings` are the server's; with `standbyOf` it starts as a copy that follows that server; `prefix` runs it. */
export async function startPostgres(/** @type {Untyped} */ { settings = {}, standbyOf, prefix = [] } = {}) {
  const server = new Postgres(await freePort(), settings, prefix)
  if (standbyOf === undefined)
    await server.tool('initdb', ['-U', 'metegate', '-A', 'trust', '-E', 'UTF8', '--no-locale', '-N'])
  else await server.tool('pg_basebackup', ['-d', standbyOf.url, '-R', '-N', '-c', 'fast'])
  await server.start()
  return server
}

class Postgres {
  dir = mkdtempSync(join(tmpdir(), 'metegate-postgres-'))
  user = unprivileged()
  log = ''

  constructor(port, settings, prefix) {
    this.port = port
    this.settings = settings
    this.prefix = prefix
    this.url = `postgres://metegate@127.0.0.1:${port}/postgres`
    if (this.user.uid !== undefined) chownSync(this.dir, this.user.uid, this.user.gid)
  }

  tool(name, args) {
    return promisify(execFile)(program(name), ['-D', this.dir, ...args], { ...this.user, cwd: this.dir })
  }

  async start() {
    const fixed = { port: this.port, listen_addresses: '127.0.0.1', unix_socket_directories: '', max_connections: 400 }
    // Autovacuum would visit each of the hundreds of databases that tests leave behind, once a minute.
    const defaults = { autovacuum: 'off' }
    const flags = Object.entries({ ...fixed, ...defaults, ...this.settings }).flatMap(([name, value]) => [
      '-c',
      `${name}=${value}`,
    ])
    const [file, ...args] = [...this.prefix, program('postgres'), '-D', this.dir, ...flags]
    this.process = spawn(file, args, { ...this.user, cwd: this.dir, stdio: ['ignore', 'ignore', 'pipe'] })
    this.exited = once(this.process, 'exit')
    this.process.stderr.on('data', (chunk) => {
      this.log = (this.log + chunk).slice(-20_000)
    })
    await eventually(() => {
      if (this.process.exitCode !== null) throw new Error(`PostgreSQL did not start:\n${this.log}`)
      return query(this.url, 'SELECT 1').catch(() => false)
    })
  }

  /** SIGQUIT stops it as a crash would, and SIGINT in good order. */
  async stop(/** @type {NodeJS.Signals} */ signal = 'SIGQUIT') {
    this.process.kill(signal)
    await this.exited
  }

  async close() {
    await this.stop()
    rmSync(this.dir, { recursive: true, force: true })
  }
}

function program(name) {
  return join(dirname(realpathSync(INITDB)), name)
}

/** PostgreSQL refuses to run as root. */
function unprivileged() {
  if (process.getuid?.() !== 0) return {}
  const id = (flag) => Number(execFileSync('id', [flag, 'nobody']))
  return { uid: id('-u'), gid: id('-g') }
}
