import { type DestinationStream, type Logger, pino } from 'pino'
import type { CurrentConfig } from '../config/current.js'
import type { Redactor } from '../redaction/redactor.js'
import { printable } from '../syntax/printable.js'
import { StandardError } from './standard-error.js'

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
