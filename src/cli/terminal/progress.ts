import type { Progress } from '../../store/ledger/verify.js'

const QUIET_MS = 1000
const ON_TERMINAL_MS = 250
const IN_LOG_MS = 10_000
const CLEAR_LINE = '\r\x1b[K'

/**
 * Tells standard error how far `work` is, once it has taken a second: on a terminal in one line that is redrawn and
 * cleared, and elsewhere in a line every ten seconds. A total of zero is one that is not known.
 */
export async function withProgress<R>(
  doing: string,
  read: () => Progress | undefined | Promise<Progress | undefined>,
  work: Promise<R>,
): Promise<R> {
  const { stderr } = process
  const startedAt = performance.now()
  let [ended, shown] = [false, false]
  const tell = async (): Promise<void> => {
    // Progress is optional. The work itself reports a failure.
    const progress = await Promise.resolve(read()).catch(() => undefined)
    if (ended) return
    if (progress !== undefined) {
      shown = true
      const line = lineOf(doing, progress, performance.now() - startedAt)
      stderr.write(stderr.isTTY ? CLEAR_LINE + line : `${line}\n`)
    }
    timer = setTimeout(tell, stderr.isTTY ? ON_TERMINAL_MS : IN_LOG_MS)
  }
  let timer = setTimeout(tell, stderr.isTTY ? QUIET_MS : IN_LOG_MS)
  try {
    return await work
  } finally {
    ended = true
    clearTimeout(timer)
    if (shown && stderr.isTTY) stderr.write(CLEAR_LINE)
  }
}

/** For work in this process, which updates the count that it is given. */
export function counting<R>(doing: string, work: (progress: Progress) => Promise<R>): Promise<R> {
  const progress = { done: 0, total: 0 }
  return withProgress(doing, () => progress, work(progress))
}

function lineOf(doing: string, { done, total }: Progress, elapsedMs: number): string {
  const of = total > 0 ? ` of ${total.toLocaleString('en')} (${Math.floor((100 * done) / total)}%)` : ''
  return `${doing}: ${done.toLocaleString('en')}${of}, ${Math.round(elapsedMs / 1000)} s`
}
