import { isDeepStrictEqual } from 'node:util'
import type { Config } from './config.js'
import type { CurrentConfig } from './current.js'
import { parseConfig } from './load.js'
import { refuseUnaccepted } from './review.js'
import { ConfigError, ConfigSource } from './source.js'

/** The settings that are used once, at start, by their path in the file. */
function fixedAtStart({ listen, tls, state, store, secret, lease, egress, sites }: Config): Map<string, unknown> {
  return new Map<string, unknown>([
    ['listen.gateway', listen.gateway],
    ['listen.admin', listen.admin],
    ['tls', tls],
    ['state', state],
    ['store', store],
    ['secret', secret],
    ['lease', lease],
    ['egress.cache', egress.cache],
    ...[...sites].map(([name, site]): [string, unknown] => [`sites.${name}.listen`, site.listen]),
    ...[...sites].map(([name, site]): [string, unknown] => [`sites.${name}.tls`, site.tls]),
  ])
}

/** Reads the file again and puts all of it in force, or throws and changes nothing. */
export function reloadConfig(current: CurrentConfig): Config {
  const source = new ConfigSource(current.value.file, process.env)
  refuseUnaccepted(source)
  const next = parseConfig(source)
  const [before, after] = [fixedAtStart(current.value), fixedAtStart(next)]
  const problems = [...new Set([...before.keys(), ...after.keys()])]
    .filter((key) => !isDeepStrictEqual(before.get(key), after.get(key)))
    .map((key) => source.at(key.split('.'), 'this cannot change while the gateway runs; restart it instead'))
  if (problems.length > 0) throw new ConfigError(problems.join('\n'))
  current.replace(next)
  return next
}
