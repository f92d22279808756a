// The agent's parent process, inside the sandbox if there is one. It takes its commands from the launcher.
import { type ChildProcess, spawn } from 'node:child_process'
import { createServer } from 'node:net'
import { exitCodeOf, SIGNALS, type SupervisorCommand } from './ipc.js'

/**
 * A signal sent to the whole process group arrives twice: directly, and from the launcher. The launcher's copy waits
 * this long for the direct one, which is remembered for `SIGNAL_MEMORY_MS`. Both values are round guesses.
 */
const FORWARD_DELAY_MS = 50
const SIGNAL_MEMORY_MS = 1000

let agent: ChildProcess | undefined
/** When each signal reached this process directly. */
const receivedAt = new Map<NodeJS.Signals, number[]>(SIGNALS.map((signal) => [signal, []]))

for (const signal of SIGNALS)
  process.on(signal, () => receivedAt.set(signal, [...recentTimes(signal), performance.now()]))

process.on('message', (command: SupervisorCommand) => {
  if (command.kind === 'listen') listen(command.port)
  else if (command.kind === 'start') start(command)
  else setTimeout(() => forwardSignal(command.signal), FORWARD_DELAY_MS)
})

process.on('disconnect', () => {
  agent?.kill('SIGKILL')
  process.exit(1)
})

function recentTimes(signal: NodeJS.Signals): number[] {
  return (receivedAt.get(signal) ?? []).filter((time) => performance.now() - time < SIGNAL_MEMORY_MS)
}

/** If this process got the signal too, it went to the whole group, as Ctrl-C does, and the agent has it already. */
function forwardSignal(signal: NodeJS.Signals): void {
  const [ownCopy, ...others] = recentTimes(signal)
  receivedAt.set(signal, others)
  if (ownCopy === undefined) agent?.kill(signal)
}

/**
 * Opens a port in the sandbox's network and hands it to the launcher, which accepts on it. That is the only way out.
 */
function listen(port: number): void {
  const server = createServer().listen(port, '127.0.0.1', () =>
    process.send?.('listening', server, {}, () => server.close()),
  )
}

function start({ argv: [program = '', ...args], env }: Extract<SupervisorCommand, { kind: 'start' }>): void {
  agent = spawn(program, args, { env, stdio: 'inherit' })
  agent.on('exit', (code, signal) => process.exit(exitCodeOf(code, signal)))
  agent.on('error', ({ code }: NodeJS.ErrnoException) => {
    console.error(`Cannot run ${program}: ${code === 'ENOENT' ? 'there is no such command' : code}.`)
    process.exit(code === 'ENOENT' ? 127 : 126)
  })
}
