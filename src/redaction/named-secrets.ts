// Removes secrets that no config has declared from text that is kept. They are found by the name or place they have.
import { isSecretName } from './secret-names.js'

export const REDACTED = '[redacted]'
/** Where a text must keep its length, this marker replaces a secret that is shorter than the usual marker. */
export const REDACTED_SHORT = '[rdct]'

/** A URL within a URL within a URL, as chains of sign-in redirects have, is encoded three times. */
const MAX_ENCODINGS = 3
/** A password may hold an `@`, so it ends at the last one before the path. */
const URL_PASSWORD = /(?<=:\/\/)([^\s/?#:]*):[^\s/?#]+@/g
/** The start of `name=value`, of `"name": value` in JSON, or of `Name: value` in a header or YAML. */
const NAME = /(?<![\w.%[\]-])([\w.%[\]-]+)(=|\\?["'] ?: ?|: )/g
/** A value is quoted, bracketed or one word, and may follow a scheme. Its end may have been cut off. */
const ENCLOSED = String.raw`"(?:\\.|[^"\\])*"?|\\".*?(?:\\"|$)|'[^']*'?|\[[^\]]*\]?|\{[^}]*\}?`
const ASSIGNED_VALUE = new RegExp(String.raw`(?:${ENCLOSED}|[^&\s])[^&\s]*`, 'y')
const MEMBER_VALUE = new RegExp(String.raw`${ENCLOSED}|(?:(?:Bearer|Basic|Token) )?[^\s,}"']+`, 'iy')
/** One name or value of a query. */
const QUERY_PART = /[^\s&=?]+/g

/** The text without the passwords of URLs and the values of fields that are named like secrets. */
export function withoutNamedSecrets(text: string, encodings = 0): string {
  // Most names and values of arguments are plain words, for which this test is several times as quick as the search.
  if (!/[=:%]/.test(text)) return text
  const plain = withoutSecretFields(withoutUrlPasswords(text))
  if (encodings === MAX_ENCODINGS || !plain.includes('%')) return plain
  return plain.replace(QUERY_PART, (part) => {
    const decoded = percentDecode(part)
    const cleaned = decoded === part ? part : withoutNamedSecrets(decoded, encodings + 1)
    if (cleaned === decoded) return part
    // The buffer replaces half of a surrogate pair, which cannot be encoded.
    return encodeURIComponent(Buffer.from(cleaned).toString()).replaceAll(encodeURIComponent(REDACTED), REDACTED)
  })
}

/**
 * Removes named secrets from an address. Each path segment and query field is read alone, so that a quote in one cannot
 * hide the rest from the ledger.
 */
export function addressWithoutNamedSecrets(address: string): string {
  if (!/[=%@]/.test(address)) return address
  const [path = '', query = ''] = withoutUrlPasswords(address).split(/(\?.*)/s)
  const clean = (part: string): string => withoutNamedSecrets(part)
  return path.replace(/[^/]+/g, clean) + query.replace(/[^&]+/g, clean)
}

/** Whether a member of arguments holds a secret. There a bare `key` is mostly the name of a record. */
export function isSecretMember(name: string, value: unknown): boolean {
  return name !== 'key' && isSecretField(name, value)
}

/**
 * The name by which a member is judged. Lists of headers, variables and form fields often hold pairs such as `{ "name":
 * "password", "value": "…" }`, whose `value` is judged by the name beside it.
 */
export function nameOfMember(key: string, sibling: (key: string) => unknown): string {
  if (key !== 'value' && key !== 'Value') return key
  const name = ['name', 'Name', 'key', 'Key'].map(sibling).find((candidate) => typeof candidate === 'string')
  return name ?? key
}

/** `PWD` is a shell's working directory if it holds a path, and else it is ODBC's password. */
function isSecretField(name: string, value: unknown): boolean {
  return name === 'PWD' ? !(typeof value === 'string' && value.startsWith('/')) : isSecretName(name)
}

function withoutUrlPasswords(text: string): string {
  return text.replace(URL_PASSWORD, `$1:${REDACTED}@`)
}

/** Unlike `decodeURIComponent`, this never throws. */
function percentDecode(text: string): string {
  return text.replace(/(%[\da-f]{2})+/gi, (run) => Buffer.from(run.replaceAll('%', ''), 'hex').toString())
}

function withoutSecretFields(text: string): string {
  let kept = ''
  let end = 0
  for (const { 0: start, 1: name = '', 2: separator, index } of text.matchAll(NAME)) {
    if (index < end) continue
    const valueAt = index + start.length
    const [isSecret, pattern] = separator === '=' ? [isSecretField, ASSIGNED_VALUE] : [isSecretMember, MEMBER_VALUE]
    if (!isSecret(percentDecode(name), text[valueAt])) continue
    pattern.lastIndex = valueAt
    const [value] = pattern.exec(text) ?? []
    if (value === undefined) continue
    kept += text.slice(end, valueAt) + REDACTED
    end = valueAt + value.length
  }
  return kept + text.slice(end)
}
