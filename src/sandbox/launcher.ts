import { type ChildProcess, spawn } from 'node:child_process'
import { closeSync, openSync } from 'node:fs'
import { Server, Socket } from 'node:net'
import { fileURLToPath } from 'node:url'
import { CANNOT_CONFINE, type SandboxCommand, writeInputs } from './bubblewrap.js'
import { exitCodeOf, type SandboxGrant, SIGNALS, type SocketRequest, type SupervisorCommand } from './ipc.js'
import type { NetworkPlan } from './network/plan.js'
import type { NetworkRelay } from './network/relay.js'
import { LOOPBACK_ADDRESS } from './network/resolver.js'
import { type SandboxProcesses, sandboxEnded, sandboxProcesses } from './processes.js'

const SUPERVISOR = [process.execPath, fileURLToPath(new URL('./supervisor.js', import.meta.url))]
/** Starts bubblewrap with signals ignored, or a Ctrl-C would end it and the agent. Node restores them for the agent. */
const IGNORING_SIGNALS = ['/bin/sh', '-c', `trap '' ${SIGNALS.map((name) => name.slice(3)).join(' ')}; exec "$@"`, 'sh']

/**
 * Starts a program under a supervisor, in a sandbox if there is one. Call `openNetwork`, then `start`; `close` may be
 * called at any time.
 */
export class Launcher {
  /** The supervisor, whose standard streams are the program's. */
  readonly child: ChildProcess
  /** The program's exit code. */
  readonly exited: Promise<number>
  private readonly awaitedSockets = new Map<unknown, (socket: unknown) => void>()
  private lastId = 0
  private processes: SandboxProcesses | undefined

  constructor(sandbox: SandboxCommand | undefined, stdio: 'inherit' | 'pipe' = 'inherit') {
    const [program = '', ...args] = sandbox ? [...IGNORING_SIGNALS, ...sandbox.argv, ...SUPERVISOR] : SUPERVISOR
    const inputs = sandbox?.inputs ?? []
    this.child = spawn(program, args, {
      // The agent can read the environment of every process in its sandbox.
      env: {},
      stdio: [stdio, stdio, stdio, 'ipc', ...inputs.map(() => 'pipe' as const)],
      // An agent can signal its process group, so it shares this one only if it needs the terminal.
      detached: sandbox !== undefined && (stdio === 'pipe' || !hasTerminal()),
    })
    writeInputs(this.child, inputs)
    this.child.on('message', (id, socket) => this.awaitedSockets.get(id)?.(socket))
    this.exited = new Promise<number>((resolve) => {
      this.child.on('exit', (code, signal) => resolve(exitCodeOf(code, signal))).on('error', () => resolve(1))
    }).finally(() => this.processes && sandboxEnded(this.processes))
    void this.exited.then(() => {
      for (const give of this.awaitedSockets.values()) give(undefined)
    })
  }

  /**
   * Opens the planned ports and the resolver in the sandbox, and returns a function that gives the ports to a relay.
   * They are the only way out. A port that cannot be opened, as on a machine without IPv6, is left out.
   */
  async openNetwork({ gatewayPort, listeners }: NetworkPlan): Promise<(relay: NetworkRelay) => void> {
    this.send({ kind: 'resolve' })
    const [gateway, ...hosts] = await Promise.all(
      [{ address: LOOPBACK_ADDRESS, port: gatewayPort }, ...listeners].map(({ address, port }) =>
        this.requestSocket({ kind: 'listen', address, port }),
      ),
    )
    if (!(gateway instanceof Server)) {
      throw new Error(
        'bubblewrap could not make the sandbox. It needs unprivileged user namespaces, which containers and some ' +
          `systems turn off; on Ubuntu, give /usr/bin/bwrap an AppArmor profile with \`userns\`.\n${CANNOT_CONFINE}`,
      )
    }
    // A caller that fails before it has a relay must still be able to exit.
    for (const server of [gateway, ...hosts]) if (server instanceof Server) server.unref()
    return (relay) => {
      relay.serveGateway(gateway)
      for (const [index, listener] of listeners.entries()) {
        const server = hosts[index]
        if (server instanceof Server) relay.serveHost(server, listener)
      }
      void this.exited.then(() => relay.close())
    }
  }

  /**
   * Connects to a port of the sandbox's `localhost`. Sockets only ever come out of the sandbox: one that went in could
   * be connected again, to anywhere in this machine's network.
   */
  async connect(port: number): Promise<Socket | undefined> {
    const socket = await this.requestSocket({ kind: 'connect', port })
    return socket instanceof Socket ? socket : undefined
  }

  /** Call this after `openNetwork`. From then on, `exited` also waits until every process in the sandbox has ended. */
  findProcesses(): SandboxProcesses {
    this.processes ??= sandboxProcesses(this.child.pid)
    return this.processes
  }

  /** Writes `GRANT_FILE`. It is only for a sandbox, where `/run` is private. */
  noteGrant(grant: SandboxGrant): void {
    this.send({ kind: 'note_grant', grant })
  }

  start(argv: string[], env: NodeJS.ProcessEnv): void {
    this.send({ kind: 'start', argv, env })
  }

  signal(signal: NodeJS.Signals): void {
    this.send({ kind: 'signal', signal })
  }

  close(): void {
    this.child.kill('SIGKILL')
  }

  private async requestSocket(request: SocketRequest): Promise<unknown> {
    if (!this.child.connected) return undefined
    const id = ++this.lastId
    const socket = await new Promise((resolve) => {
      this.awaitedSockets.set(id, resolve)
      this.send({ ...request, id })
    })
    this.awaitedSockets.delete(id)
    return socket
  }

  private send(command: SupervisorCommand): void {
    this.child.send(command, () => undefined)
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
