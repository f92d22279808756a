// Fills in a config's variables, and notes which values are secrets. The file imports little, so that commands start
// quickly.
import { Redactor } from '../redaction/redactor.js'
import { isSecretName } from '../redaction/secret-names.js'
import type { Config } from './config.js'
import { AUTH_SCHEME, isCredentialHeader, isMarkedKey, mayBeSecret, URL_CREDENTIALS } from './secret-forms.js'
import { ConfigError, type ConfigSource, type Substitution } from './source.js'

/**
 * Under these keys, a variable's value is a secret if it looks like one, unless the variable is one of the common ones.
 */
const SECRET_KEYS = ['headers', 'env', 'store', 'notify', 'engine', 'jwks', 'otlp']
export const COMMON_VARIABLES = /^(HOME|PATH|PWD|USER|LOGNAME|SHELL|TMPDIR|LANG|TZ|XDG_\w+|\w+_(DIR|PATH|HOST|PORT))$/
/** The text in front of a URL's password, or of a token that stands for its user. */
const BEFORE_URL_CREDENTIAL = /(:\/\/[^/@\s]*:|https?:\/\/)$/i
/** The text in front of a setting's value, in a query, a connection string or JSON. */
const BEFORE_SETTING = /([\w-]+)["']?\s*[=:]\s*["']?$/
/** The start of an http URL whose user has no password, and so is a token. */
const URL_TOKEN = /^https?:\/\/[^/@\s:]+:?@/i
/** `--name=value` in a command, or `name=value` in a query. */
const ASSIGNMENT = /(?:^--?|[?&])([\w-]+)=([^&#\s]+)/g
/** A flag whose value follows, unless that is the name of a file. */
const FLAG = /^--?[\w-]+(?<!file|path|dir|s)$/

export interface FilledConfig {
  data: unknown
  secrets: Config['secrets']
  /** One message for each reference that cannot be filled in. */
  problems: string[]
}

/** Fills in every reference in the config, and collects the secrets. `isSection` is as for `ConfigSource.data`. */
export function fillVariables(source: ConfigSource, isSection?: (key: string) => boolean): FilledConfig {
  const secrets: Config['secrets'] = { values: [], variables: [], files: [] }
  const problems: string[] = []

  /** `label` is the key that the text stands under, or in a command the flag before it. */
  const fillText = (template: string, path: string[], label: string): string => {
    const substituted: Substitution[] = []
    const filled = source.fill(template, path, (substitution) => substituted.push(substitution))
    const hasSecretName = path.at(-2) === 'headers' ? isCredentialHeader(label, filled) : isSecretName(label)
    const isWholeSecret = path[0] === 'redact' || ((hasSecretName || isMarkedKey(filled)) && path[0] !== 'profiles')
    // Whoever knows a webhook's URL can post to it.
    const isWebhook = path[0] === 'notify' && substituted.length > 0 && /^https?:/i.test(filled)
    for (const { name, value, isFile } of substituted) {
      const isInSecretPlace = isFile || (path.some((key) => SECRET_KEYS.includes(key)) && !COMMON_VARIABLES.test(name))
      const looksSecret = isInSecretPlace && (mayBeSecret(value) || standsAsCredential(value, filled))
      const isSecret = isWholeSecret || looksSecret || isSecretName(name) || (isWebhook && value === filled)
      if (!isSecret) continue
      if (!isFile) secrets.variables.push(name)
      secrets.values.push(isFile ? value.replace(AUTH_SCHEME, '') : value)
    }
    if (isWholeSecret || isWebhook) secrets.values.push(filled.trim().replace(AUTH_SCHEME, ''))
    secrets.values.push(...(URL_CREDENTIALS.exec(filled) ?? URL_TOKEN.exec(filled) ?? []))
    const isScopeOrRule = path[0] === 'profiles' && label !== 'engine'
    for (const [, name = '', value = ''] of isScopeOrRule ? [] : filled.matchAll(ASSIGNMENT)) {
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

  const data = fill(source.data(isSection), [])
  secrets.files.push(...source.filesRead.keys())
  return { data, secrets, problems }
}

/** Whether the text around a value says that it is a credential, as `Bearer VALUE` and `Password=VALUE` do. */
function standsAsCredential(value: string, text: string): boolean {
  const parts = text.split(value)
  return parts.slice(0, -1).some((_, index) => {
    const before = parts.slice(0, index + 1).join(value)
    if (BEFORE_URL_CREDENTIAL.test(before) && parts[index + 1]?.startsWith('@')) return true
    return AUTH_SCHEME.test(before) || isSecretName(BEFORE_SETTING.exec(before)?.[1] ?? '')
  })
}

/** Redacts the config's secrets from a message that may quote one of its values. */
export function withoutSecrets(message: string, { values }: Config['secrets']): string {
  const redactor = new Redactor()
  redactor.add(...values)
  return redactor.text(message)
}
