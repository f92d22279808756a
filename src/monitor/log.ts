import { type DestinationStream, type Logger, pino } from 'pino'
import type { CurrentConfig } from '../config/current.js'
import type { Redactor } from '../redaction/redactor.js'
import { printable } from '../syntax/printable.js'

/** Opens the log. Each line is one JSON object, with no secret in it and nothing that a terminal would act on. */
export function openLog(config: CurrentConfig, redactor: Redactor, to?: DestinationStream): Logger {
  const log: Logger = pino(
    {
      base: undefined,
      timestamp: pino.stdTimeFunctions.isoTime,
      formatters: { level: (level) => ({ level }) },
      hooks: { streamWrite: (line) => `${printable(redactor.text(line.trimEnd()))}\n` },
    },
    to ?? new StandardError((dropped) => log.error({ dropped }, 'log lines could not be written, and were dropped')),
  )
  config.derive(({ log_level }) => {
    log.level = log_level
  })
  return log
}

/** This is some thousands of lines: enough for a log collector to restart, and little beside the gateway's heap. */
const MAX_QUEUED_CHARACTERS = 2 ** 20

/**
 * Writes the log to standard error, and drops the lines that cannot be written. Pino's own destination retries a full
 * disk or a full pipe for ever, and blocks the process while it does.
 */
class StandardError implements DestinationStream {
  private dropped = 0
  /** A write that failed may have left half a line, which the next line must not continue. */
  private lastWriteFailed = false

  /** `recovered` is called with the number of lines that were dropped, once the log can be written again. */
  constructor(private readonly recovered: (dropped: number) => void) {
    // Each write's callback gets the error. Without a listener, it would also end the process.
    process.stderr.on('error', () => undefined)
  }

  write(line: string): void {
    if (process.stderr.writableLength > MAX_QUEUED_CHARACTERS) this.dropped++
    else process.stderr.write(this.lastWriteFailed ? `\n${line}` : line, (error) => this.written(error))
  }

  private written(error: Error | null | undefined): void {
    this.lastWriteFailed = error instanceof Error
    if (this.lastWriteFailed) {
      this.dropped++
    } else if (this.dropped > 0 && process.stderr.writableLength === 0) {
      const { dropped } = this
      this.dropped = 0
      this.recovered(dropped)
    }
  }
}
