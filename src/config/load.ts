import { createHash } from 'node:crypto'
import { dirname } from 'node:path'
import { SECRET_NAME } from '../ledger/redactor.js'
import { type Config, configSchema } from './config.js'
import { describeIssues } from './issues.js'
import { siteIssues } from './sites.js'
import { ConfigError, ConfigSource, type Environment } from './source.js'

/** Where a value taken from the environment is a secret, unless the variable is one that every shell has. */
const SECRET_PLACES = ['headers', 'env', 'store', 'notify']
const COMMON_VARIABLES = /^(HOME|PATH|PWD|USER|LOGNAME|SHELL|TMPDIR|LANG|TZ|XDG_\w+|\w+_(DIR|PATH|HOST|PORT))$/

/** Throws a `ConfigError` that names every problem by file and line. */
export function loadConfig(file: string, env: Environment = process.env): Config {
  return parseConfig(new ConfigSource(file, env))
}

export function parseConfig(source: ConfigSource): Config {
  const secrets: Config['secrets'] = { values: [], variables: [] }
  const problems: string[] = []

  const fillText = (template: string, path: string[]): string => {
    const namedSecret = SECRET_NAME.test(path.at(-1) ?? '') && path[0] !== 'profiles'
    const filled = source.fill(template, path, (variable, value) => {
      const placed = path.some((key) => SECRET_PLACES.includes(key)) && !COMMON_VARIABLES.test(variable)
      if (!(namedSecret || placed || SECRET_NAME.test(variable))) return
      secrets.variables.push(variable)
      secrets.values.push(value.trim())
    })
    if (namedSecret) secrets.values.push(filled.trim().replace(/^(Bearer|Basic|Token) +/i, ''))
    return filled
  }
  const fill = (value: unknown, path: string[]): unknown => {
    if (Array.isArray(value)) return value.map((item, index) => fill(item, [...path, String(index)]))
    try {
      if (typeof value === 'string') return fillText(value, path)
      if (typeof value !== 'object' || value === null) return value
      const members = Object.entries(value)
      return Object.fromEntries(members.map(([key, item]) => [source.fill(key, path), fill(item, [...path, key])]))
    } catch (error) {
      if (!(error instanceof ConfigError)) throw error
      return problems.push(error.message)
    }
  }

  const data = fill(
    source.data((key) => key in configSchema.shape),
    [],
  )
  if (problems.length > 0) throw new ConfigError(problems.join('\n'))
  const parsed = configSchema.safeParse(data)
  const issues = parsed.success ? siteIssues(parsed.data, dirname(source.file)) : describeIssues(parsed.error.issues)
  if (!parsed.success || issues.length > 0) {
    const lines = issues.map(({ path, message }) => source.at(path, message))
    throw new ConfigError(secrets.values.reduce((text, secret) => hide(text, secret), lines.join('\n')))
  }
  const { file, text } = source
  const hash = createHash('sha256').update(text).digest('hex')
  return { ...parsed.data, file, directory: dirname(file), state: source.stateDir(), hash, secrets }
}

function hide(text: string, secret: string): string {
  return secret.length < 6 ? text : text.replaceAll(secret, '…')
}
