import type { ChildProcess, ChildProcessWithoutNullStreams } from 'node:child_process'
import { constants } from 'node:os'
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

/** Limits the input that is buffered for a server that does not read. It holds two requests of the largest size. */
const MAX_UNREAD_BYTES = 64 * 2 ** 20
/** Limits the buffer for a line of standard error. It is a round guess, well above what is logged of a line. */
const MAX_STDERR_LINE_BYTES = 16 * 2 ** 10
/** These count from the end of the server's input. They are round guesses that keep the gateway's shutdown short. */
const TERMINATE_AFTER_MS = 500
const KILL_AFTER_MS = 2000
/** After a process has exited, its pipes are read for this long. It is a round guess. */
const LAST_OUTPUT_MS = 500
/** What bubblewrap or the supervisor writes if the server never ran. */
const START_FAILURE = /^(bwrap: |Cannot run )/
/** A sandbox reports a signal as a shell does, by this plus the signal's number. */
const SIGNAL_EXIT_BASE = 128

/** The stdio transport: a child process, in a process group of its own so that its children end with it. */
export class StdioTransport implements Transport {
  readonly isHttp = false
  private readonly child: ChildProcessWithoutNullStreams
  /** Resolves when the process has exited and its pipes have closed. */
  private readonly finished: Promise<void>
  private exited = false
  private isClosing = false
  private firstErrorLine: string | undefined

  /** `started` is a running process with three pipes. If `isConfined`, it is the sandbox's, and the server is inside. */
  constructor(
    started: ChildProcess,
    private readonly isConfined: boolean,
    memory: ReplyMemory,
    private readonly events: TransportEvents,
    onStderr: (line: string) => void,
  ) {
    // The process was spawned with pipes for its standard streams.
    const child = started as ChildProcessWithoutNullStreams
    this.child = child
    this.finished = new Promise((resolve) => {
      child.once('close', (code, signal) => {
        this.killGroup()
        events.closed(this.describeExit(code, signal))
        resolve()
      })
    })
    // `SIGTERM` ends bubblewrap's outer process at once. The server inside still gets its time to stop.
    child.once('exit', (_, signal) => {
      if (!isConfined || !this.isClosing || signal !== 'SIGTERM') this.killGroup()
    })

    // A broken pipe means that the process is exiting, and its `close` event reports why.
    child.stdin.on('error', () => this.close())
    this.readMessages(memory)
    const onLine = (line: string): void => {
      this.firstErrorLine ??= line
      onStderr(line)
    }
    readLines(child.stderr, MAX_STDERR_LINE_BYTES, onLine, () => onStderr('(a line too long to log)'))
    child.stdout.once('end', () => this.close())
  }

  get isPaused(): boolean {
    return this.child.stdout.isPaused()
  }

  send({ text, id }: Outgoing): undefined {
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
    this.isClosing = true
    this.child.stdin.end()
    const timers = [
      setTimeout(() => this.signalGroup('SIGTERM'), TERMINATE_AFTER_MS),
      setTimeout(() => this.killGroup(), KILL_AFTER_MS),
    ]
    await this.finished
    for (const timer of timers) clearTimeout(timer)
  }

  /** Completes the sentence "The server ...". */
  private describeExit(code: number | null, signal: NodeJS.Signals | null): string {
    const { isConfined, firstErrorLine = '' } = this
    if (isConfined && START_FAILURE.test(firstErrorLine)) {
      const isMissing = /no such (file|command)/i.test(firstErrorLine)
      return `could not be started (${isMissing ? 'ENOENT' : "the gateway's log has the cause"})`
    }
    const [inside] = Object.entries(constants.signals).find(([, number]) => code === SIGNAL_EXIT_BASE + number) ?? []
    const endedBy = signal ?? (isConfined ? inside : undefined)
    return endedBy === undefined ? `exited with code ${code}` : `was ended by ${endedBy}`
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
   * Kills the server, or what it left running. A descendant that left the group may hold the pipes, so they get a deadline.
   */
  private killGroup(): void {
    if (this.exited) return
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
