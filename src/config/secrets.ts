// Fills a config's variables in, and notes which values are secrets. It is light to load.
import { Redactor } from '../ledger/redactor.js'
import { isSecretName } from '../ledger/secret-names.js'
import type { Config } from './config.js'
import { ConfigError, type ConfigSource } from './source.js'

/** Where a value taken from the environment is a secret, unless the variable is one that every shell has. */
const SECRET_PLACES = ['headers', 'env', 'store', 'notify']
export const COMMON_VARIABLES = /^(HOME|PATH|PWD|USER|LOGNAME|SHELL|TMPDIR|LANG|TZ|XDG_\w+|\w+_(DIR|PATH|HOST|PORT))$/
/** A URL with a password, up to its host. */
export const URL_CREDENTIALS = /[a-z][\w+]*:\/\/[^/@\s]*:[^/@\s]+@/i
/** `--name=value` in a command, or `name=value` in a query. */
const ASSIGNMENT = /(?:^--?|[?&])([\w-]+)=([^&#\s]+)/g
/** A flag whose value follows, unless that is the name of a file. */
const FLAG = /^--?[\w-]+(?<!file|path|dir|s)$/

export interface Filled {
  data: unknown
  secrets: Config['secrets']
  /** One for each variable that is not set. */
  problems: string[]
}

export function fillVariables(source: ConfigSource, isSection?: (key: string) => boolean): Filled {
  const secrets: Config['secrets'] = { values: [], variables: [] }
  const problems: string[] = []

  /** `label` is the key that the text stands under, or in a command the flag before it. */
  const fillText = (template: string, path: string[], label: string): string => {
    const namedSecret = isSecretName(label) && path[0] !== 'profiles'
    const filled = source.fill(template, path, (variable, value) => {
      const placed = path.some((key) => SECRET_PLACES.includes(key)) && !COMMON_VARIABLES.test(variable)
      if (!(namedSecret || placed || isSecretName(variable))) return
      secrets.variables.push(variable)
      secrets.values.push(value.trim())
    })
    if (namedSecret) secrets.values.push(filled.trim().replace(/^(Bearer|Basic|Token) +/i, ''))
    secrets.values.push(...(URL_CREDENTIALS.exec(filled) ?? []))
    for (const [, name = '', value = ''] of path[0] === 'profiles' ? [] : filled.matchAll(ASSIGNMENT)) {
      if (isSecretName(name)) secrets.values.push(value)
    }
    return filled
  }
  const fill = (value: unknown, path: string[], label = path.at(-1) ?? ''): unknown => {
    if (Array.isArray(value)) {
      return value.map((item, index) => fill(item, [...path, String(index)], FLAG.exec(value[index - 1])?.[0]))
    }
    try {
      if (typeof value === 'string') return fillText(value, path, label)
      if (typeof value !== 'object' || value === null) return value
      const members = Object.entries(value)
      return Object.fromEntries(members.map(([key, item]) => [source.fill(key, path), fill(item, [...path, key])]))
    } catch (error) {
      if (!(error instanceof ConfigError)) throw error
      return problems.push(error.message)
    }
  }

  return { data: fill(source.data(isSection), []), secrets, problems }
}

/** For a message that may quote a value of the config. */
export function withoutSecrets(message: string, { values }: Config['secrets']): string {
  const redactor = new Redactor()
  redactor.add(...values)
  return redactor.text(message)
}
