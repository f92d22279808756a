import { type ChildProcessWithoutNullStreams, spawn } from 'node:child_process'
import type { ServerProgram } from '../../../../config/sections/tools.js'
import type { ReplyMemory } from '../../../../http/reply-memory.js'
import { readLines } from '../../protocol/lines.js'
import { oneLine } from '../../protocol/raw-json.js'
import {
  MAX_REPLY_BYTES,
  type Outgoing,
  STALLED,
  TOO_LARGE,
  type Transport,
  type TransportEvents,
} from './transport.js'

/** A program needs these variables to run at all. Nothing else of the gateway's environment reaches a server. */
const BASE_ENVIRONMENT = ['PATH', 'HOME', 'USER', 'LOGNAME', 'SHELL', 'LANG', 'LC_ALL', 'TZ', 'TMPDIR']
/** Limits the input that is buffered for a server that does not read. It holds two requests of the largest size. */
const MAX_UNREAD_BYTES = 64 * 2 ** 20
/** Limits the buffer for a line of standard error. It is a round guess, well above what is logged of a line. */
const MAX_STDERR_LINE_BYTES = 16 * 2 ** 10
/** These count from the end of the server's input. They are round guesses that keep the gateway's shutdown short. */
const TERMINATE_AFTER_MS = 500
const KILL_AFTER_MS = 2000
/** After a process has exited, its pipes are read for this long. It is a round guess. */
const LAST_OUTPUT_MS = 500

/** The stdio transport: a child process, in a process group of its own so that its children end with it. */
export class StdioTransport implements Transport {
  readonly isHttp = false
  private readonly child: ChildProcessWithoutNullStreams
  /** Resolves when the process has exited and its pipes have closed, or when it could not be started. */
  private readonly finished: Promise<void>
  private exited = false

  constructor(
    program: ServerProgram,
    memory: ReplyMemory,
    private readonly events: TransportEvents,
    onStderr: (line: string) => void,
  ) {
    const [file = '', ...args] = program.command
    const base = Object.fromEntries(BASE_ENVIRONMENT.map((name) => [name, process.env[name]]))
    const child = spawn(file, args, { cwd: program.cwd, env: { ...base, ...program.env }, detached: true })
    this.child = child
    this.finished = new Promise((resolve) => {
      child.once('error', (error: NodeJS.ErrnoException) => {
        events.closed(`could not be started (${error.code})`)
        resolve()
      })
      child.once('close', (code, signal) => {
        events.closed(signal === null ? `exited with code ${code}` : `was ended by ${signal}`)
        resolve()
      })
    })
    child.once('exit', () => this.cleanUpAfterExit())
    // If the gateway is out of file descriptors, the child has no pipes, and its `error` event reports that.
    if (child.pid === undefined) return

    // A broken pipe means that the process is exiting, and its `close` event reports why.
    child.stdin.on('error', () => this.close())
    this.readMessages(memory)
    readLines(child.stderr, MAX_STDERR_LINE_BYTES, onStderr, () => onStderr('(a line too long to log)'))
    child.stdout.once('end', () => this.close())
  }

  get isPaused(): boolean {
    return this.child.pid !== undefined && this.child.stdout.isPaused()
  }

  send({ text, id }: Outgoing): undefined {
    if (this.child.pid === undefined) return
    const { stdin } = this.child
    if (!stdin.writable || stdin.writableLength > MAX_UNREAD_BYTES) {
      if (id !== undefined) this.events.ended(id, { failure: 'is not reading its input', sent: 'no' })
      return
    }
    // Calls admitted by one commit arrive together. Corking sends them in one system call and wakes the server once.
    if (stdin.writableCorked === 0) {
      stdin.cork()
      process.nextTick(() => stdin.uncork())
    }
    stdin.write(`${oneLine(text)}\n`)
  }

  /** Ends the input, then terminates, then kills, as the specification asks. */
  async close(): Promise<void> {
    this.child.stdin?.end()
    const timers = [
      setTimeout(() => this.signalGroup('SIGTERM'), TERMINATE_AFTER_MS),
      setTimeout(() => this.signalGroup('SIGKILL'), KILL_AFTER_MS),
    ]
    await this.finished
    for (const timer of timers) clearTimeout(timer)
  }

  /** While there is no memory for a message, the pipe is not read, and the server waits. */
  private readMessages(memory: ReplyMemory): void {
    const { events } = this
    const { stdout } = this.child
    const reading = memory.reading(() => events.closed(STALLED))
    const resume = (): void => void stdout.resume()
    const onLine = (text: string): void => {
      reading.release()
      events.message(text)
    }
    // What a process wrote before it exited fits in the pipe, and has to be read before the pipe is closed.
    const onPartial = (bytes: number): void => {
      if (!reading.grow(bytes, resume) && !this.exited) stdout.pause()
    }
    readLines(stdout, MAX_REPLY_BYTES, onLine, () => events.closed(TOO_LARGE), onPartial)
    this.child.once('exit', resume)
    stdout.once('close', reading.release)
  }

  /**
   * Kills what the server left running. A descendant that left the group may hold the pipes, so they get a deadline.
   */
  private cleanUpAfterExit(): void {
    this.signalGroup('SIGKILL')
    this.exited = true
    setTimeout(() => {
      this.child.stdout.destroy()
      this.child.stderr.destroy()
    }, LAST_OUTPUT_MS).unref()
  }

  private signalGroup(signal: NodeJS.Signals): void {
    // After the exit, the id may be reused by an unrelated process.
    if (this.exited || this.child.pid === undefined) return
    try {
      process.kill(-this.child.pid, signal)
    } catch {
      // The group is empty already.
    }
  }
}
