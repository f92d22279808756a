// Where ledger entries can be streamed.

import type { Config } from '../../config/config.js'
import { destinationOf } from '../../config/url-credentials.js'
import { sendForStatus } from '../../http/client/buffered.js'
import type { HttpClient } from '../../http/client/client.js'
import type { Recorded } from '../../ledger/entry.js'
import { printable } from '../../syntax/printable.js'
import type { ExportSink } from './exporter.js'
import { genAiAttributes } from './gen-ai.js'

/** How long a collector may take to answer. It is OTLP's default timeout for an export. */
const TIMEOUT_MS = 10_000
/** The fields of an entry that become attributes of its log record, so that a collector can filter by them. */
const ATTRIBUTES = ['grant', 'root', 'agent', 'task', 'workload', 'door', 'host', 'code', 'outcome'] as const
const INFO = { severityNumber: 9, severityText: 'INFO' }
const WARN = { severityNumber: 13, severityText: 'WARN' }

/** Writes entries to standard output as JSON Lines, if the config asks for that. */
export function stdoutSink({ stream }: Config): ExportSink | undefined {
  if (!stream.stdout) return undefined
  return (entries) =>
    new Promise((resolve, reject) => {
      const lines = entries.map((entry) => `${printable(JSON.stringify(entry))}\n`)
      process.stdout.write(lines.join(''), (error) => (error ? reject(error) : resolve()))
    })
}

/** Posts entries as log records in OTLP/HTTP with JSON, if the config names a collector. */
export function otlpSink({ stream: { otlp } }: Config, httpClient: HttpClient): ExportSink | undefined {
  if (otlp === undefined) return undefined
  const { url, headers } = destinationOf(otlp.url)
  return async (entries) => {
    const resource = { attributes: [attribute('service.name', 'metegate')] }
    const scopeLogs = [{ scope: { name: 'metegate.ledger' }, logRecords: entries.map(logRecord) }]
    const status = await sendForStatus(httpClient, {
      url,
      addressPolicy: 'any',
      headers: { ...otlp.headers, ...headers, 'content-type': 'application/json' },
      body: JSON.stringify({ resourceLogs: [{ resource, scopeLogs }] }),
      timeoutMs: TIMEOUT_MS,
    })
    if (status >= 300) throw new Error(`the collector answered ${status}`)
  }
}

function logRecord(entry: Recorded): object {
  const named = ATTRIBUTES.flatMap((key) => (entry[key] === undefined ? [] : attribute(`metegate.${key}`, entry[key])))
  return {
    timeUnixNano: `${Date.parse(entry.time)}000000`,
    ...(entry.event === 'refuse' ? WARN : INFO),
    eventName: `metegate.${entry.event}`,
    body: { stringValue: JSON.stringify(entry) },
    attributes: [attribute('log.record.uid', entry.id), ...named, ...genAiAttributes(entry)],
  }
}

function attribute(key: string, value: string): object {
  return { key, value: { stringValue: value } }
}
