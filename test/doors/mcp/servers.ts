// Entries for `tools:`.
import { spawn } from 'node:child_process'
import { once } from 'node:events'
import { readdirSync, readFileSync } from 'node:fs'
import { fileURLToPath } from 'node:url'
import { onTestFinished } from 'vitest'
import { processId } from './fixture/process-id.js'

const FIXTURE = fileURLToPath(new URL('fixture/server.js', import.meta.url))

export const UPSTREAMS = ['legacy stdio', 'modern stdio', 'legacy http', 'modern http']

export function stdio(era = 'legacy', settings = {}, ...flags) {
  return { command: [process.execPath, FIXTURE, '--era', era, ...flags], read: ['*'], ...settings }
}

export async function http(era = 'legacy', settings = {}) {
  const child = spawn(process.execPath, [FIXTURE, '--era', era, '--http'], { stdio: ['pipe', 'pipe', 'inherit'] })
  onTestFinished(() => void child.kill())
  const [port] = await once(child.stdout, 'data')
  return { url: `http://127.0.0.1:${Number(port)}/mcp`, read: ['*'], ...settings }
}

/** `kind` is one of `UPSTREAMS`. */
export async function fixture(kind, settings) {
  const [era, transport] = kind.split(' ')
  return transport === 'http' ? http(era, settings) : stdio(era, settings)
}

export function official(name, args = [], settings = {}) {
  const main = new URL(`../../../node_modules/@modelcontextprotocol/server-${name}/dist/index.js`, import.meta.url)
  return { command: [process.execPath, fileURLToPath(main), ...args], read: ['*'], ...settings }
}

/** The pid that this machine has for the process of a `processId`, if the process still exists. */
function hostPid(id) {
  const [inner, namespace] = id.split(' ')
  if (namespace === undefined) return Number(inner.slice(1))
  const isIt = (pid) => {
    try {
      return processId(pid) === id
    } catch {
      return false
    }
  }
  return readdirSync('/proc')
    .filter((name) => /^\d+$/.test(name))
    .map(Number)
    .find(isIt)
}

export function sendSignal(id, name) {
  const pid = hostPid(id)
  if (pid === undefined) throw new Error(`${id} is not running`)
  process.kill(pid, name)
}

/** An orphan that has been killed stays a zombie where nothing reaps it, as in many containers. */
export function isRunning(id) {
  try {
    const pid = hostPid(id)
    process.kill(pid, 0)
    return process.platform !== 'linux' || !/\) Z /.test(readFileSync(`/proc/${pid}/stat`, 'utf8'))
  } catch {
    return false
  }
}

export function homemade(startMs = 0) {
  const main = fileURLToPath(new URL('fixture/homemade.js', import.meta.url))
  return { command: [process.execPath, main, String(startMs)], read: ['*'] }
}
