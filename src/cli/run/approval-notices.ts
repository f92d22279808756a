// Tells the person that a call waits for them. This runs outside the sandbox, and it only tells: they decide with
// `metegate approvals watch`, so the decision never passes through the agent or its terminal.
import { spawn } from 'node:child_process'
import { createInterface } from 'node:readline'
import type { Readable } from 'node:stream'
import type { ApprovalNotice } from '../../api/admin/run-attendance.js'
import { findTrustedProgram } from '../../sandbox/host-paths.js'
import { printable } from '../../syntax/printable.js'

const TITLE = 'Metegate: a call is waiting for you'
/** An agent that asks for many approvals at once rings and pops up only this often. The value is a round guess. */
const ALERT_GAP_MS = 5000
/** A notifier that finds no desktop may wait for one. The value is a round guess. */
const NOTIFIER_TIMEOUT_MS = 10_000

/** Announces each notice in the reply to `attend`. `config` is named in full, for a terminal in any directory. */
export function announceApprovals(reply: Readable, config: string | undefined): void {
  const watchCommand = `metegate approvals watch${config === undefined ? '' : ` --config ${JSON.stringify(config)}`}`
  let lastAlertAt = -Infinity
  const lines = createInterface({ input: reply }).on('error', () => undefined)
  lines.on('line', (line) => {
    // A connection that breaks may end in half a line.
    if (!line.endsWith('}')) return
    const { request }: ApprovalNotice = JSON.parse(line)
    const body = printable(`${request}. To decide, run this in another terminal: ${watchCommand}`)
    // The agent may have put the terminal in raw mode, where a line feed does not return to the margin.
    process.stderr.write(process.stderr.isTTY ? `\r\n${TITLE}: ${body}\r\n` : `${TITLE}: ${body}\n`)
    if (performance.now() - lastAlertAt < ALERT_GAP_MS) return
    lastAlertAt = performance.now()
    if (process.stderr.isTTY) process.stderr.write(terminalAlert(body))
    notifyDesktop(body)
  })
}

/**
 * A full-screen agent soon draws over a line, so the bell rings too. Terminals that have notifications of their own
 * take one of these two sequences, which also work over SSH.
 */
function terminalAlert(body: string): string {
  return `\x1b]9;${TITLE}: ${body}\x1b\\\x1b]777;notify;${TITLE};${body.replaceAll(';', ',')}\x1b\\\x07`
}

function notifyDesktop(body: string): void {
  const script = ['on run words', 'display notification (item 2 of words) with title (item 1 of words)', 'end run']
  // Some of Linux's notification servers read the body as markup.
  const plain = body.replace(/[<>&]/g, encodeURIComponent)
  const [name = '', ...args] =
    process.platform === 'darwin'
      ? ['osascript', ...script.flatMap((line) => ['-e', line]), TITLE, body]
      : ['notify-send', '--app-name=Metegate', '--', TITLE, plain]
  const program = findTrustedProgram(name)
  if (program === undefined) return
  const notifier = spawn(program, args, { stdio: 'ignore' })
  notifier.on('error', () => undefined).unref()
  setTimeout(() => notifier.kill(), NOTIFIER_TIMEOUT_MS).unref()
}
