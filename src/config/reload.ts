import { once } from 'node:events'
import { stat } from 'node:fs/promises'
import { isDeepStrictEqual } from 'node:util'
import { Worker } from 'node:worker_threads'
import type { Config } from './config.js'
import type { CurrentConfig } from './current.js'
import { parseConfig } from './load.js'
import { refuseUnaccepted } from './review.js'
import { ConfigError, ConfigSource } from './source.js'

/**
 * A longer file is read in a thread of its own, so that requests do not wait for it. Reading takes one or two
 * milliseconds a KiB, and starting the thread costs more than reading a short file does.
 */
const MAX_BYTES_READ_IN_PLACE = 16 * 1024

interface ReloadRequest {
  file: string
  /** The text to load in place of the file's, which has been accepted before. */
  text?: string
  fixed: Map<string, unknown>
}

/** The settings that are used once, at start, by their path in the file. */
function fixedAtStart({ listen, tls, state, store, lease, egress, sites }: Config): Map<string, unknown> {
  return new Map<string, unknown>([
    ['listen.gateway', listen.gateway],
    ['listen.admin', listen.admin],
    ['tls', tls],
    ['state', state],
    // New connections take new credentials.
    ['store', store?.replace(/\/\/[^/]*@/, '//').replace(/(?<=[?&](user|password)=)[^&]*/g, '')],
    ['lease', lease],
    ['egress.cache', egress.cache],
    ...[...sites].map(([name, site]): [string, unknown] => [`sites.${name}.listen`, site.listen]),
    ...[...sites].map(([name, site]): [string, unknown] => [`sites.${name}.tls`, site.tls]),
  ])
}

/** Reads the file again and puts all of it in force, or rejects and changes nothing. Run one reload at a time. */
export async function reloadConfig(current: CurrentConfig): Promise<void> {
  const request = { file: current.value.file, fixed: fixedAtStart(current.value) }
  // A file that cannot be read is reported by `readForReload`.
  const { size } = await stat(request.file).catch(() => ({ size: 0 }))
  current.replace(size > MAX_BYTES_READ_IN_PLACE ? await readInThread(request) : readForReload(request))
}

/** Loads a config's own text again, with what the files that it refers to hold now. Edits to its file are not read. */
export async function refilled(config: Config): Promise<Config> {
  const request = { file: config.file, text: config.inputs.text, fixed: fixedAtStart(config) }
  return request.text.length > MAX_BYTES_READ_IN_PLACE ? readInThread(request) : readForReload(request)
}

/** Loads the file, and throws if it is not valid or changes what is fixed. */
export function readForReload({ file, text, fixed }: ReloadRequest): Config {
  const source = new ConfigSource(file, process.env, text)
  if (text === undefined) refuseUnaccepted(source)
  const next = parseConfig(source)
  const after = fixedAtStart(next)
  const problems = [...new Set([...fixed.keys(), ...after.keys()])]
    .filter((key) => !isDeepStrictEqual(fixed.get(key), after.get(key)))
    .map((key) => source.at(key.split('.'), 'this cannot change while the gateway runs; restart it instead'))
  if (problems.length > 0) throw new ConfigError(problems.join('\n'))
  return next
}

/** The config is copied between the threads, so it must hold only data: no functions, and no instances of classes. */
async function readInThread(workerData: ReloadRequest): Promise<Config> {
  const worker = new Worker(new URL('./reload-worker.js', import.meta.url), { workerData })
  const [config] = await once(worker, 'message')
  return config
}
