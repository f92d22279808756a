import { expect, test } from 'vitest'
import { openLog } from '#metegate/monitor/log'
import { Redactor } from '#metegate/redaction/redactor'
import { partial } from '../support/narrow.js'

const KEY = 'sk-live-4f9a7c1e2b8d6035'

test.each(['utf8', 'base64', 'base64url', 'hex'] as const)(
  'the log redacts a secret in %s from an error',
  (encoding) => {
    const redactor = new Redactor()
    redactor.add(KEY)
    const lines = []
    const config = { derive: (apply) => apply({ log_level: 'info' }) }
    const log = openLog(partial(config), redactor, { write: (line) => lines.push(JSON.parse(line)) })
    log.error({ err: new Error(Buffer.from(`key=${KEY}; end`).toString(encoding)) }, 'A call failed.')
    expect(Buffer.from(lines[0].err.message, encoding).toString()).toMatch(/^key=.?\[redacted\]\**.?; end$/)
  },
)
