// Puts a server on one core and its load and origin on the other, and measures it with wrk.
import { execFileSync, spawn } from 'node:child_process'
import { once } from 'node:events'
import { cpSync, readFileSync, rmSync, writeFileSync } from 'node:fs'
import { Agent } from 'node:http'
import { connect } from 'node:net'
import { join } from 'node:path'
import { CertificateAuthority, createAuthority } from '#metegate/proxy/certificate-authority'
import { prepareGateway, run, scratchDir } from '../test/support/gateway.js'
import { eventually, freePort } from '../test/support/http.js'
import { findProgram } from '../test/support/programs.js'

export const SERVER_CORE = ['taskset', '-c', '0']
export const LOAD_CORE = ['taskset', '-c', '1']
const FIGURES = ['requests/s', 'CPU µs/request', 'p50 ms', 'p99 ms', 'memory MB']
const PAGE = 'x'.repeat(1024)
const TICKS_PER_SECOND = Number(execFileSync('getconf', ['CLK_TCK']))

/** What a suite is handed. Whatever it starts through this is stopped when the suite ends. */
export class Bench {
  dir = scratchDir()
  /** For requests that this process sends. */
  agent = new Agent({ keepAlive: true, timeout: 2000 })
  cleanups = [() => rmSync(this.dir, { recursive: true, force: true }), () => this.agent.destroy()]

  constructor({ seconds, rounds, scale }) {
    this.seconds = seconds
    this.rounds = rounds
    this.scale = scale
  }

  /** A size, as `--scale` has it. */
  sized(full) {
    return Math.ceil(full * this.scale)
  }

  /** The path of a program; throws, naming it, if it is not installed. */
  program(name) {
    const path = findProgram(name)
    if (path === undefined) throw new Error(`this benchmark needs ${name}; install it`)
    return path
  }

  file(name, content) {
    writeFileSync(join(this.dir, name), content)
    return join(this.dir, name)
  }

  /** Installs a peer that has a folder and a `package.json` of its own in `peers/`. Gives the path of its server. */
  installPeer(name) {
    const dir = join(this.dir, name)
    cpSync(join(import.meta.dirname, 'peers', name), dir, { recursive: true })
    execFileSync('npm', ['install', '--silent', '--ignore-scripts', '--no-audit', '--no-fund'], { cwd: dir })
    return join(dir, 'server.js')
  }

  /** Starts a program on a core and waits for its loopback port. Gives its pid. */
  async start(command, port, /** @type {Untyped} */ { core = SERVER_CORE, env } = {}) {
    const [file, ...args] = [...core, ...command]
    const child = spawn(file, args, { stdio: ['ignore', 'ignore', 'inherit'], env: { ...process.env, ...env } })
    const exited = once(child, 'exit')
    this.cleanups.push(() => child.kill() && exited)
    await eventually(async () => {
      if (child.exitCode !== null) throw new Error(`${command[0]} exited with ${child.exitCode}`)
      const socket = connect(port, '127.0.0.1')
      return once(socket, 'connect').then(
        () => socket.destroy(),
        () => false,
      )
    })
    return child.pid
  }

  async gateway(config, options) {
    const gateway = await prepareGateway(config, { prefix: SERVER_CORE, ...options })
    this.cleanups.push(() => gateway.close())
    await gateway.start()
    return gateway
  }

  /** nginx, on the load's core, answering 1 KiB: `no-store`, or cacheable under /cached/. `more` goes in its server. */
  async origin(more = '') {
    const port = await freePort()
    const reply = `return 200 "${PAGE}";`
    const config = `daemon off; master_process off; pid ${this.dir}/${port}.pid; error_log stderr;
      events { worker_connections 12000; }
      http {
        access_log off; keepalive_requests 1000000000; default_type text/plain;
        server {
          listen 127.0.0.1:${port} backlog=8192;
          location = /robots.txt { return 404; }
          location /cached/ { add_header Cache-Control max-age=3600; ${reply} }
          location / { add_header Cache-Control no-store; ${reply} }
          ${more}
        }
      }`
    const pid = await this.start([this.program('nginx'), '-c', this.file(`${port}.conf`, config)], port, {
      core: LOAD_CORE,
    })
    return { pid, port, host: `127.0.0.1:${port}`, url: `http://127.0.0.1:${port}` }
  }

  /** An origin that also speaks https on `tlsPort`, as `name`, under a CA of its own whose certificate is in `caFile`. */
  async secureOrigin(name, more = '') {
    const ca = await createAuthority(Date.now())
    const leaf = await new CertificateAuthority(ca, Date.now).issue(name)
    const tlsPort = await freePort()
    const certificate = this.file(`${tlsPort}.pem`, leaf.cert + leaf.key)
    const origin = await this.origin(`listen 127.0.0.1:${tlsPort} ssl;
      ssl_certificate ${certificate}; ssl_certificate_key ${certificate}; ${more}`)
    return { ...origin, tlsPort, ca, caFile: this.file(`${tlsPort}.ca.pem`, ca.cert) }
  }

  /**
   * Runs the contenders in turns and prints the medians; the ratio is of the first to each other one.
   * A contender is `{ name, url, headers, lua, connections, holds }` with the `gateway` or the `pid` to watch; for a gateway,
   * the ledger must hold a draw for each reply. `refused` expects refusals instead. `load(seconds)` replaces wrk.
   * Reading bodies slows wrk, so it is in the warm-up that each must contain `holds`: the origin's page, if not given.
   */
  async compare(title, contenders) {
    const runs = contenders.map(() => [])
    this.readsBodies = true
    // Twice, since the hang-ups that end a first run send a JIT compiler back to work.
    for (const contender of [...contenders, ...contenders]) await this.measure(contender, contender.seconds ?? 2)
    this.readsBodies = false
    for (let round = 0; round < this.rounds; round++) {
      for (const [index, contender] of contenders.entries())
        runs[index].push(await this.measure(contender, contender.seconds ?? this.seconds))
    }
    const medians = runs.map((all) =>
      Object.fromEntries(Object.keys(all[0]).map((key) => [key, median(all.map((one) => one[key]))])),
    )
    const row = table(title, [...FIGURES, 'first row ÷ this'])
    for (const [index, figures] of medians.entries()) {
      const ratio = index === 0 ? '' : (medians[0].rate / figures.rate).toFixed(2)
      row(contenders[index].name, ...cellsOf(figures), ratio)
    }
    return medians
  }

  /**
   * For work that has a size, not a duration. Gives a function that runs one row: `work(index)`, `count` times and
   * `width` at once. `work` throws if its answer is wrong. With `workers`, the gateway's children are counted too.
   */
  batches(title) {
    const row = table(`${title} (one run each)`, FIGURES)
    return async (name, { gateway, count, width, workers }, work) => {
      const load = () => repeat(count, width, work)
      row(name, ...cellsOf(await this.measure({ name, pid: gateway.process.pid, load, workers })))
    }
  }

  async measure(contender, seconds) {
    const { gateway, name, refused } = contender
    const pid = contender.pid ?? gateway.process.pid
    const entriesBefore = gateway && (await ledgerLength(gateway))
    const total = (of) => [pid, ...(contender.workers ? childrenOf(pid) : [])].reduce((sum, one) => sum + of(one), 0)
    const cpuBefore = total(cpuSeconds)
    const { requests, elapsed, p50Ms, p99Ms, errors, non2xx } = await (contender.load?.(seconds) ??
      this.wrk(contender, seconds))
    const cpuUs = ((total(cpuSeconds) - cpuBefore) * 1e6) / requests
    if (requests === 0 || errors > 0 || (refused ? requests - non2xx : non2xx) > 0) {
      throw new Error(`${name}: ${errors} socket errors or wrong bodies, and ${non2xx} refusals in ${requests} replies`)
    }
    if (gateway !== undefined && !refused) {
      const written = async () =>
        (await ledgerLength(gateway)) - entriesBefore >= requests * (contender.entriesEach ?? 2)
      await eventually(written, 5000)
    }
    return { rate: requests / elapsed, cpuUs, p50Ms, p99Ms, memoryMb: total(peakMemoryMb) }
  }

  async wrk({ url, headers = {}, lua = '', connections = 64, holds = PAGE }, seconds) {
    const check = `function response(_, _, body) if not body:find([=[${holds}]=], 1, true) then wrong = wrong + 1 end end`
    const report = `wrong = 0
    function setup(thread) loader = thread end
    function done(s, latency)
      local e = s.errors
      io.write(string.format("\\nRESULT %d %d %d %d %d %d", s.requests, s.duration, latency:percentile(50),
        latency:percentile(99), e.connect + e.read + e.write + e.timeout + loader:get("wrong"), e.status))
    end
    ${this.readsBodies ? check : ''}`
    const flags = Object.entries(headers).flatMap(([key, value]) => ['-H', `${key}: ${value}`])
    const script = this.file('wrk.lua', `${lua}\n${report}`)
    const load = ['-t1', `-c${connections}`, `-d${seconds}s`, '--timeout', '30s', '-s', script, ...flags, url]
    const { stdout, stderr } = await run(LOAD_CORE[0], [...LOAD_CORE.slice(1), this.program('wrk'), ...load])
    if (!stdout.includes('RESULT')) throw new Error(`wrk failed: ${stderr}`)
    const [requests, micros, p50, p99, errors, non2xx] = stdout.split('RESULT ')[1].split(' ').map(Number)
    return { requests, elapsed: micros / 1e6, p50Ms: p50 / 1000, p99Ms: p99 / 1000, errors, non2xx }
  }

  async close() {
    for (const cleanup of this.cleanups.reverse()) await cleanup()
  }
}

export function median(values) {
  return values.toSorted((a, b) => a - b)[Math.floor(values.length / 2)]
}

/** Prints the head of a Markdown table, and gives a function that prints a row: its name, then a cell a column. */
export function table(title, columns) {
  const row = (...cells) => console.log(`| ${cells.join(' | ')} |`)
  console.log(`\n### ${title}\n`)
  row('', ...columns)
  row('---', ...columns.map(() => '---:'))
  return row
}

function cellsOf({ rate, cpuUs, p50Ms, p99Ms, memoryMb }) {
  return [rate.toFixed(rate < 10 ? 1 : 0), cpuUs.toFixed(1), p50Ms.toFixed(2), p99Ms.toFixed(2), memoryMb.toFixed(0)]
}

/** A count as a row names it. */
export function figure(count) {
  return count.toLocaleString('en')
}

/** Runs `work(index)` `count` times, `width` at once, and reports as `wrk` does. */
export async function repeat(count, width, work) {
  const times = new Float64Array(count)
  const began = performance.now()
  let next = 0
  const worker = async () => {
    for (let index = next++; index < count; index = next++) {
      const start = performance.now()
      await work(index)
      times[index] = performance.now() - start
    }
  }
  await Promise.all(Array.from({ length: width }, worker))
  const elapsed = (performance.now() - began) / 1000
  times.sort()
  const [p50Ms, p99Ms] = [0.5, 0.99].map((share) => times[Math.floor(count * share)])
  return { requests: count, elapsed, p50Ms, p99Ms, errors: 0, non2xx: 0 }
}

/** Gives a reply of `send` if it has the status and holds the text, and throws if not. */
export function expectReply(reply, status, text = '') {
  if (reply.status === status && reply.text.includes(text)) return reply
  throw new Error(`expected ${status} with "${text}", but got ${reply.status}: ${reply.text.slice(0, 300)}`)
}

/** The most that a process has had resident. */
export function peakMemoryMb(pid) {
  return memoryMb(pid, 'VmHWM')
}

export function memoryMb(pid, field = 'VmRSS') {
  const status = readFileSync(`/proc/${pid}/status`, 'utf8')
  return (Number(new RegExp(`${field}:\\s+(\\d+)`).exec(status)[1]) * 1024) / 1e6
}

function childrenOf(pid) {
  return readFileSync(`/proc/${pid}/task/${pid}/children`, 'utf8').match(/\d+/g) ?? []
}

/** Of all its threads, in the kernel too. */
function cpuSeconds(pid) {
  const fields = readFileSync(`/proc/${pid}/stat`, 'utf8').split(') ')[1].split(' ')
  return (Number(fields[11]) + Number(fields[12])) / TICKS_PER_SECOND
}

export async function ledgerLength(gateway) {
  const { cursor } = await gateway.succeed('/v1/ledger?cursor=end')
  return cursor.split(',').reduce((sum, id) => sum + Number(id.split('.')[1] ?? 0), 0)
}

/** A wrk script that sends each request with a token picked from a file. */
export function randomTokens(file) {
  return `local requests = {}
    function init()
      for token in io.lines("${file}") do
        requests[#requests + 1] = wrk.format(nil, nil, { Authorization = "Bearer " .. token })
      end
    end
    function request() return requests[math.random(#requests)] end`
}

/** A wrk script that goes round `count` targets. `target` is a Lua format for one, such as `/page/%d`. */
export function cycle(target, count) {
  return `local requests, last = {}, 0
    function init()
      for index = 1, ${count} do requests[index] = wrk.format(nil, string.format("${target}", index - 1)) end
    end
    function request()
      last = last % ${count} + 1
      return requests[last]
    end`
}
