// Someone who types the manual's commands on a machine of their own, where every host and port is a stand-in on loopback.

import { once } from 'node:events'
import { chmodSync, existsSync, mkdirSync, readFileSync, symlinkSync } from 'node:fs'
import https from 'node:https'
import { join, resolve } from 'node:path'
import { parseDocument } from 'yaml'
import { makeCertificate, Project } from '../cli/project.js'
import { CLI } from '../support/gateway.js'
import { freePort, portOf, send } from '../support/http.js'

const EXAMPLE_HOST = /(?:[\w*-]+\.)*example\.(?:com|net|org)/.source
const PAGE = `<!doctype html><title>Guide</title><main><h1>Guide</h1><p>${'Some words to read. '.repeat(40)}</p></main>`
/** A command that prints this stays up, as in a terminal of its own, and the next one is typed. */
const STAYS_UP = /listening| is at http|Waiting for a lead/

export class Reader extends Project {
  /** Each command typed, and all that it has printed. */
  typed = []
  /** From what the manual says to what this machine has. */
  swaps = []

  async arrive() {
    const { key, cert } = await makeCertificate(this.root)
    this.web = https.createServer({ key: readFileSync(key), cert: readFileSync(cert) }, (req, res) =>
      req.url === '/robots.txt' ? res.end() : res.setHeader('content-type', 'text/html').end(PAGE),
    )
    await once(this.web.listen(0, '127.0.0.1'), 'listening')
    this.webHost = `127.0.0.1:${portOf(this.web)}`
    this.ports = new Map()
    for (const port of [7400, 8080, 3000, 9400, 9401, 9410, 9411, 9420]) this.ports.set(String(port), await freePort())
    this.swaps.push(
      [/\b\d{4}\b/g, (number) => this.ports.get(number) ?? number],
      [new RegExp(`(?<=https://)${EXAMPLE_HOST}`, 'g'), this.webHost],
      [new RegExp(`(?<=--host )${EXAMPLE_HOST}`, 'g'), '127.0.0.1'],
      [/--since [\d-]{10}/, '--since 1d'],
      [/--before 90d/, '--before 0s'],
      [/ \/(mnt\/\w+|backups)\//g, ` ${this.root}/`],
    )

    const bin = join(this.home, 'bin')
    chmodSync(this.write(join(bin, 'metegate'), `#!/bin/sh\nexec "${process.execPath}" "${CLI}" "$@"`), 0o755)
    chmodSync(this.write(join(bin, 'npx'), '#!/bin/sh\nexec "$@"'), 0o755)
    mkdirSync(join(this.dir, 'node_modules'))
    symlinkSync(resolve('.'), join(this.dir, 'node_modules', 'metegate'))
    this.write('package.json', '{ "type": "module" }')
    this.write(join(this.home, '.curlrc'), 'silent\nshow-error\nfail-with-body\n')
    this.shellState = this.write(join(this.root, 'variables'), '')
    Object.assign(this.env, { PATH: `${bin}:${this.env.PATH}`, NODE_EXTRA_CA_CERTS: cert })
  }

  here(text) {
    return this.swaps.reduce((result, [pattern, value]) => result.replace(pattern, value), text)
  }

  /** Moves the config to free ports, and lets it reach the stand-in for the web. */
  settle(change = (_config) => undefined) {
    if (!existsSync(this.file)) return
    const config = parseDocument(this.read(this.file))
    if (config.has('listen')) return
    config.set('listen', { gateway: this.ports.get('7400'), admin: 0 })
    config.setIn(['egress', 'hosts', this.webHost], { private: true, interval: '0s' })
    change(config)
    this.write(this.file, config.toString())
  }

  /** Gives its exit code, which is 0 for one that stays up. Variables carry over to the next. */
  async type(line) {
    const command = await this.filled(this.here(line))
    const script = `set -aeo pipefail; . ${this.shellState}\n${command}\nexport -p > ${this.shellState}`
    const { child, done } = this.spawn('bash', ['-c', script], { stdio: ['ignore', 'pipe', 'pipe'] })
    const typed = { command, output: '', child, done }
    this.typed.push(typed)
    const up = new Promise((resolve) => {
      const hear = (text) => {
        typed.output += text
        if (STAYS_UP.test(typed.output) || command.includes('--follow')) resolve({ code: 0 })
      }
      for (const stream of [child.stdout, child.stderr]) stream.on('data', hear)
    })
    const { code } = await Promise.race([done, up])
    this.settle()
    return code
  }

  get transcript() {
    return this.typed.map(({ command, output }) => `$ ${command}\n${output}`).join('')
  }

  /** The manual's placeholders: a user's token, a pending approval, a grant. */
  async filled(line) {
    if (line.includes('mgu_...')) return line.replace('mgu_...', this.transcript.match(/mgu_[\w-]{43}/)[0])
    if (/approvals \w+ ID/.test(line)) return line.replace('ID', (await this.admin('/v1/approvals'))[0].id)
    const grant = /\bID\b|g_0[\w.]+/
    return grant.test(line) ? line.replace(grant, (await this.admin('/v1/grants')).grants[0].id) : line
  }

  async admin(path, json) {
    const token = this.read(join(this.state, 'operator.token')).trim()
    return (await send(this.presence.admin + path, { token, json })).json
  }

  /** As a reader who opens another terminal. */
  newShell() {
    this.write(this.shellState, '')
  }

  async close() {
    const running = this.typed.filter(({ child }) => child.exitCode === null && child.signalCode === null)
    for (const { child, done } of running.toReversed()) {
      process.kill(-child.pid, 'SIGTERM')
      await done
    }
    this.web.close()
    await super.close()
  }
}
