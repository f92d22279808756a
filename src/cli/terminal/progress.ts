import type { Progress } from '../../store/ledger/verify.js'

const FIRST_REPORT_MS = 1000
const TERMINAL_INTERVAL_MS = 250
const LOG_INTERVAL_MS = 10_000
const CLEAR_LINE = '\r\x1b[K'

/**
 * Reports the progress of `work` on standard error once it has taken a second: on a terminal in one line that is redrawn and
 * cleared, and elsewhere in a line every ten seconds. A total of zero is one that is not known.
 */
export async function withProgress<R>(
  label: string,
  read: () => Progress | undefined | Promise<Progress | undefined>,
  work: Promise<R>,
): Promise<R> {
  const { stderr } = process
  const startedAt = performance.now()
  let [ended, shown] = [false, false]
  const report = async (): Promise<void> => {
    // Progress is optional. The work itself reports a failure.
    const progress = await Promise.resolve(read()).catch(() => undefined)
    if (ended) return
    if (progress !== undefined) {
      shown = true
      const line = lineOf(label, progress, performance.now() - startedAt)
      stderr.write(stderr.isTTY ? CLEAR_LINE + line : `${line}\n`)
    }
    timer = setTimeout(report, stderr.isTTY ? TERMINAL_INTERVAL_MS : LOG_INTERVAL_MS)
  }
  let timer = setTimeout(report, stderr.isTTY ? FIRST_REPORT_MS : LOG_INTERVAL_MS)
  try {
    return await work
  } finally {
    ended = true
    clearTimeout(timer)
    if (shown && stderr.isTTY) stderr.write(CLEAR_LINE)
  }
}

/** Like `withProgress`, for work in this process, which updates the count that it is given. */
export function withLocalProgress<R>(label: string, work: (progress: Progress) => Promise<R>): Promise<R> {
  const progress = { done: 0, total: 0 }
  return withProgress(label, () => progress, work(progress))
}

function lineOf(label: string, { done, total }: Progress, elapsedMs: number): string {
  const of = total > 0 ? ` of ${total.toLocaleString('en')} (${Math.floor((100 * done) / total)}%)` : ''
  return `${label}: ${done.toLocaleString('en')}${of}, ${Math.round(elapsedMs / 1000)} s`
}
