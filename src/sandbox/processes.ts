// Finds the processes that hold the namespaces of a sandbox which `bubblewrapCommand` has made.
import { readdirSync, readFileSync } from 'node:fs'
import { setTimeout as sleep } from 'node:timers/promises'

/** A killed sandbox ends within milliseconds, unless a process hangs in the kernel. Both values are round guesses. */
const MAX_END_MS = 10_000
const END_POLL_MS = 2

export interface SandboxProcesses {
  /** A process in the outer user namespace, whose root may change the sandbox's mounts. */
  outer: number
  /** The sandbox's first process. Linux ends all the others before it lets this one end. */
  init: number
}

/** `pid` is that of the command, whose sandbox must be running. */
export function sandboxProcesses(pid: number | undefined): SandboxProcesses {
  const outer = childOf(pid)
  return { outer, init: childOf(outer) }
}

/** Waits until no process is left in the sandbox. That is a little later than the exit of its command. */
export async function sandboxEnded({ init }: SandboxProcesses): Promise<void> {
  for (let waitedMs = 0; waitedMs < MAX_END_MS && isAlive(init); waitedMs += END_POLL_MS) await sleep(END_POLL_MS)
}

/** Not every kernel lists a process's children, so the processes are searched, from the highest id. */
function childOf(parent: number | undefined): number {
  const pids = readdirSync('/proc').map(Number).filter(Number.isInteger)
  const child = pids.sort((a, b) => b - a).find((pid) => statusOf(pid).includes(`\nPPid:\t${parent}\n`))
  if (child === undefined) throw new Error('The sandbox ended before its command could start.')
  return child
}

function isAlive(pid: number): boolean {
  return /^State:\t[^ZX]/m.test(statusOf(pid))
}

/** The status of a process, or the empty text if it has been reaped. */
function statusOf(pid: number): string {
  try {
    return readFileSync(`/proc/${pid}/status`, 'utf8')
  } catch {
    return ''
  }
}
