import { type ChildProcess, spawn } from 'node:child_process'
import { once } from 'node:events'
import { closeSync, openSync } from 'node:fs'
import { createServer, Server, type Socket } from 'node:net'
import { pipeline, Writable } from 'node:stream'
import { fileURLToPath } from 'node:url'
import { CANNOT_CONFINE, FIRST_INPUT_FD, type SandboxCommand } from '../../sandbox/bubblewrap.js'
import { dialerFor } from '../connect/dial.js'
import { exitCodeOf, SIGNALS, type SupervisorCommand } from './ipc.js'

const SUPERVISOR = [process.execPath, fileURLToPath(new URL('./supervisor.js', import.meta.url))]
/** Starts bubblewrap with signals ignored, or a Ctrl-C would end it and the agent. Node restores them for the agent. */
const IGNORING_SIGNALS = ['/bin/sh', '-c', `trap '' ${SIGNALS.map((name) => name.slice(3)).join(' ')}; exec "$@"`, 'sh']
/** Bounds the descriptors that one agent can use up in this process. The value is a round guess. */
const MAX_CONNECTIONS = 4096
/** The port inside the sandbox for a gateway whose own is below 1024, which the sandbox may not bind. */
const SPARE_PORT = 7400

/**
 * Starts an agent under a supervisor, and relays its signals, its connections to the gateway and its exit code. Call
 * `connect`, then `run`; `close` may be called at any time.
 */
export class Launcher {
  private readonly child: ChildProcess
  private readonly exited: Promise<number>
  private readonly sockets = new Set<Socket>()
  private relay: Server | undefined

  constructor(private readonly sandbox: SandboxCommand | undefined) {
    const [program = '', ...args] = sandbox ? [...IGNORING_SIGNALS, ...sandbox.argv, ...SUPERVISOR] : SUPERVISOR
    const inputs = sandbox?.inputs ?? []
    this.child = spawn(program, args, {
      // The agent can read the environment of every process in its sandbox.
      env: {},
      stdio: ['inherit', 'inherit', 'inherit', 'ipc', ...inputs.map(() => 'pipe' as const)],
      // An agent can signal its process group, so it shares this one only if it needs the terminal.
      detached: sandbox !== undefined && !hasTerminal(),
    })
    for (const [index, pipe] of this.child.stdio.slice(FIRST_INPUT_FD).entries()) {
      if (pipe instanceof Writable) pipe.on('error', () => undefined).end(inputs[index])
    }
    this.exited = new Promise((resolve) => {
      this.child.on('exit', (code, signal) => resolve(exitCodeOf(code, signal))).on('error', () => resolve(1))
    })
  }

  /**
   * Returns the address at which the agent will find the gateway. The relay speaks any TLS to the gateway, since few
   * clients can speak it to a proxy.
   */
  async connect(gateway: URL, certificate: string | undefined): Promise<URL> {
    if (this.sandbox === undefined && gateway.protocol === 'http:') return gateway
    const dial = dialerFor(gateway, certificate)
    const relay = createServer({ allowHalfOpen: true, noDelay: true }, (socket) => this.splice(socket, dial()))
    relay.maxConnections = MAX_CONNECTIONS
    this.relay = relay
    const port = Number(gateway.port) >= 1024 ? Number(gateway.port) : SPARE_PORT
    if (this.sandbox === undefined) relay.listen(0, '127.0.0.1')
    else relay.listen(await this.listenInside(port))
    await once(relay, 'listening')
    const address = relay.address()
    return new URL(`http://127.0.0.1:${typeof address === 'object' ? address?.port : port}`)
  }

  private async listenInside(port: number): Promise<Server> {
    this.send({ kind: 'listen', port })
    const handle = new Promise((resolve) => this.child.once('message', (_, server) => resolve(server)))
    const listening = await Promise.race([handle, this.exited])
    if (!(listening instanceof Server)) {
      throw new Error(
        'bubblewrap could not make the sandbox. It needs unprivileged user namespaces, which containers and some ' +
          `systems turn off; on Ubuntu, give /usr/bin/bwrap an AppArmor profile with \`userns\`.\n${CANNOT_CONFINE}`,
      )
    }
    return listening
  }

  /** Starts the agent, and returns its exit code. */
  async run(argv: string[], env: NodeJS.ProcessEnv): Promise<number> {
    const forwardSignal = (signal: NodeJS.Signals): void => this.send({ kind: 'signal', signal })
    for (const signal of SIGNALS) process.on(signal, forwardSignal)
    this.send({ kind: 'start', argv, env })
    const code = await this.exited
    // A signal that arrives just as the agent exits must not end this process before it prints the statement.
    setTimeout(() => {
      for (const signal of SIGNALS) process.off(signal, forwardSignal)
    }, 1000).unref()
    this.close()
    return code
  }

  close(): void {
    this.child.kill('SIGKILL')
    this.relay?.close()
    for (const socket of this.sockets) socket.destroy()
  }

  private send(command: SupervisorCommand): void {
    this.child.send(command, () => undefined)
  }

  private splice(inside: Socket, outside: Socket): void {
    this.sockets.add(inside)
    inside.once('close', () => this.sockets.delete(inside))
    // A reply that the gateway cut must not look complete, so a reset is passed on as one.
    outside.once('error', () => inside.destroyed || inside.resetAndDestroy())
    pipeline(inside, outside, () => undefined)
    pipeline(outside, inside, () => undefined)
  }
}

function hasTerminal(): boolean {
  try {
    closeSync(openSync('/dev/tty', 'r'))
    return true
  } catch {
    // A process without a controlling terminal cannot open it.
    return false
  }
}
