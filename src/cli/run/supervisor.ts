// The agent's parent process, inside the sandbox if there is one. It takes its orders from the launcher.
import { type ChildProcess, spawn } from 'node:child_process'
import { createServer } from 'node:net'
import { exitCodeOf, SIGNALS, type SupervisorCommand } from './ipc.js'

/** Long enough for a signal sent to the whole process group to arrive by both ways. */
const ECHO_MS = 50
const ECHO_MEMORY_MS = 1000

let agent: ChildProcess | undefined
const heardAt = new Map<NodeJS.Signals, number[]>(SIGNALS.map((signal) => [signal, []]))

for (const signal of SIGNALS) process.on(signal, () => heardAt.set(signal, [...recent(signal), performance.now()]))

process.on('message', (order: SupervisorCommand) => {
  if (order.kind === 'listen') listen(order.port)
  else if (order.kind === 'start') start(order)
  else setTimeout(() => pass(order.signal), ECHO_MS)
})

process.on('disconnect', () => {
  agent?.kill('SIGKILL')
  process.exit(1)
})

function recent(signal: NodeJS.Signals): number[] {
  return (heardAt.get(signal) ?? []).filter((time) => performance.now() - time < ECHO_MEMORY_MS)
}

/** A signal that we heard too went to the whole group, as Ctrl-C does. The agent has it, and must not get it twice. */
function pass(signal: NodeJS.Signals): void {
  const [echo, ...others] = recent(signal)
  heardAt.set(signal, others)
  if (echo === undefined) agent?.kill(signal)
}

/** The socket belongs to the sandbox's network, but the launcher accepts on it: that is the one way out. */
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
