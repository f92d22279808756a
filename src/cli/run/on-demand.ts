import { type ChildProcess, spawn } from 'node:child_process'
import { closeSync, mkdirSync, openSync, readFileSync, readlinkSync, rmSync, symlinkSync } from 'node:fs'
import { delimiter, join } from 'node:path'
import { setTimeout } from 'node:timers/promises'
import { fileURLToPath } from 'node:url'
import type { Command } from 'commander'
import type { GatewayDescription } from '../../api/admin/gateway.js'
import { refuseUnaccepted } from '../../config/review.js'
import { ConfigSource } from '../../config/source.js'
import { searchPath } from '../../sandbox/host-paths.js'
import { findRuntimeInfo } from '../../store/admin/runtime-info.js'
import { AdminClient, Unavailable } from '../connect/admin-client.js'
import { globals, tell } from '../terminal/output.js'

const MAIN = fileURLToPath(new URL('../main.js', import.meta.url))
const IDLE = '15s'
const START_TIMEOUT_MS = 60_000
const POLL_MS = 25

export interface Found {
  admin: AdminClient
  gateway: GatewayDescription
  /** None, for a gateway elsewhere. */
  source?: ConfigSource
}

/** The config's running gateway, or else a new one that stops when idle. */
export async function ensureGateway(command: Command): Promise<Found> {
  if (process.env.METEGATE_ADMIN_URL) return describe(await AdminClient.require(command))
  const source = new ConfigSource(globals(command).config, process.env)
  refuseUnaccepted(source)
  const found = { ...((await answering(command)) ?? (await start(command, source))), source }
  if (found.gateway.config === source.hash) return found
  if (!found.gateway.on_demand) {
    tell([`The gateway runs an earlier version of ${globals(command).config}. \`metegate reload\` loads this one.`])
    return found
  }
  await found.admin.call('POST', '/v1/reload')
  return { ...(await describe(found.admin)), source }
}

/** Stops a gateway that a run has left behind, so that `serve` can take its place. */
export async function stopOnDemandGateway(command: Command, state: string): Promise<void> {
  const runtimeInfo = findRuntimeInfo(state)
  // Any other node is not asked, since one that has stalled would never answer.
  if (!runtimeInfo?.onDemand || runtimeInfo.pid === process.pid || process.env.METEGATE_ADMIN_URL) return
  const { pid } = runtimeInfo
  // A gateway that does not describe itself is left running, and opening the store then says that it is in use.
  const { gateway } = (await answering(command).catch(() => undefined)) ?? {}
  if (!gateway?.on_demand) return
  if (gateway.runs > 0) throw new Error('A gateway that a run started is in use. Start this one when its runs end.')
  process.kill(pid, 'SIGTERM')
  const deadline = performance.now() + START_TIMEOUT_MS
  while (findRuntimeInfo(state, pid) !== undefined && performance.now() < deadline) await setTimeout(POLL_MS)
}

async function describe(admin: AdminClient): Promise<Found> {
  return { admin, gateway: await admin.call<GatewayDescription>('GET', '/v1/gateway') }
}

async function answering(command: Command): Promise<Found | undefined> {
  const admin = await AdminClient.find(command)
  try {
    return admin && (await describe(admin))
  } catch (error) {
    if (error instanceof Unavailable) return undefined
    throw error
  }
}

async function start(command: Command, source: ConfigSource): Promise<Found> {
  const state = source.stateDir()
  const [turn, log] = [join(state, 'starting'), join(state, 'gateway.log')]
  mkdirSync(state, { recursive: true, mode: 0o700 })
  const deadline = performance.now() + START_TIMEOUT_MS
  let mine = false
  let child: ChildProcess | undefined
  try {
    while (performance.now() < deadline) {
      mine ||= takeTurn(turn)
      const failed = child !== undefined && (child.exitCode ?? child.signalCode) !== null
      const found = await answering(command)
      if (found !== undefined) return found
      const cause = failed ? readFileSync(log, 'utf8').trim() : ''
      // One that is on its way out, or in, holds the store for a moment longer.
      if (failed && !cause.includes('Another gateway')) throw new Error(`The gateway did not start:\n${cause}`)
      if (mine && (child === undefined || failed)) child = spawnGateway(source.file, log)
      await setTimeout(POLL_MS)
    }
    throw new Error(`The gateway did not start within a minute. Its log is ${log}.`)
  } finally {
    if (mine) rmSync(turn, { force: true })
  }
}

/** Of runs that begin together, one starts the gateway. A link is made whole or not at all, with its owner in it. */
function takeTurn(path: string): boolean {
  try {
    symlinkSync(String(process.pid), path)
    return true
  } catch (error) {
    if (!(error instanceof Error && 'code' in error && error.code === 'EEXIST')) throw error
    try {
      process.kill(Number(readlinkSync(path)), 0)
    } catch {
      // The run that made the link has ended.
      rmSync(path, { force: true })
    }
    return false
  }
}

function spawnGateway(file: string, log: string): ChildProcess {
  const output = openSync(log, 'w', 0o600)
  const { trusted, inProject } = searchPath()
  const PATH = [...trusted, ...inProject].join(delimiter)
  const child = spawn(process.execPath, [MAIN, '--config', file, 'serve', '--idle', IDLE], {
    env: { ...process.env, PATH },
    detached: true,
    stdio: ['ignore', output, output],
  })
  closeSync(output)
  child.unref()
  return child
}
